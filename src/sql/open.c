/*
 * The checks that every SQL function makes of the index that it is given: the user's rights, the
 * index's kind and state, and the snapshot.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "catalog/pg_class.h"
#include "catalog/pg_init_privs.h"
#include "catalog/pg_namespace_d.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "create/create.h"
#include "pg/compat.h"
#include "sql/open.h"

/* Citus lists each shell table, and no shard, in this column of pg_dist_partition. */
#define LOGICALRELID 1

typedef enum Purpose
{
	TO_QUERY, /* by a statement, which leaves the index's file to the planner */
	TO_READ,
	TO_INSPECT,
	TO_CHANGE
} Purpose;

static void
check_may_select(Oid table)
{
	AclResult result = pg_class_aclcheck(table, GetUserId(), ACL_SELECT);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_TABLE, get_rel_name(table));
}

/* Raise an error unless the user may read every row of the table. */
static void
check_may_read(Oid table)
{
	check_may_select(table);
	if (check_enable_rls(table, InvalidOid, false) == RLS_ENABLED)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("table \"%s\" has row-level security", get_rel_name(table)),
						errhint("Call the function as a role that bypasses it.")));
}

static bool
lists_public(const Acl *acl)
{
	for (int i = 0; i < ACL_NUM(acl); i++)
		if (ACL_DAT(acl)[i].ai_grantee == ACL_ID_PUBLIC)
			return true;
	return false;
}

/* Whether the extension's scripts leave the function open to PUBLIC.  That of 0.1.0 does not. */
static bool
is_public_as_installed(Oid function)
{
	Relation catalog = table_open(InitPrivsRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple row;
	bool is_null;
	bool is_public;

	ScanKeyInit(&keys[0], Anum_pg_init_privs_objoid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(function));
	ScanKeyInit(&keys[1], Anum_pg_init_privs_classoid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(ProcedureRelationId));
	scan = systable_beginscan(catalog, InitPrivsObjIndexId, true, NULL, lengthof(keys), keys);
	row = systable_getnext(scan);

	/* With no row, the function has the default rights, which include PUBLIC's. */
	is_public = row == NULL ||
				lists_public(DatumGetAclP(heap_getattr(row, Anum_pg_init_privs_initprivs,
													   RelationGetDescr(catalog), &is_null)));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return is_public;
}

static bool
was_granted(Oid function)
{
	HeapTuple row = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	bool is_granted = false;
	bool is_null;
	Datum rights;
	const Acl *acl;

	if (row == NULL)
		elog(ERROR, "cache lookup failed for function %u", function);
	rights = SysCacheGetAttr(PROCOID, row, Anum_pg_proc_proacl, &is_null);
	acl = is_null ? make_empty_acl() : DatumGetAclPCopy(rights);
	ReleaseSysCache(row);

	for (int i = 0; i < ACL_NUM(acl) && !is_granted; i++)
	{
		Oid grantee = ACL_DAT(acl)[i].ai_grantee;

		is_granted = grantee == ACL_ID_PUBLIC ? !is_public_as_installed(function)
											  : has_privs_of_role(GetUserId(), grantee);
	}
	return is_granted;
}

/*
 * Raise an error unless the user owns the table, or may read every row and has been granted the
 * function.  The extension grants EXECUTE to PUBLIC so that owners get this far, and that grant
 * does not count.
 */
static void
check_may_inspect(Oid table, Oid function)
{
	if (vamana_owns_relation(table))
		return;
	if (!was_granted(function))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for function %s", get_func_name(function)),
						errhint("Call it as the owner of table \"%s\", or have a superuser grant "
								"EXECUTE on it to your role.",
								get_rel_name(table))));
	check_may_read(table);
}

/*
 * Whether Citus keeps the table's rows in shards, as it does for distributed, reference and managed
 * local tables.  Such a table is a shell: its file, and its indexes', are empty or out of date.
 */
static bool
is_citus_shell(Oid table)
{
	Oid list = get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE);
	Oid index;
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	bool is_listed;

	if (!OidIsValid(list))
		return false;
	catalog = table_open(list, AccessShareLock);
	index = get_relname_relid("pg_dist_partition_logical_relid_index", PG_CATALOG_NAMESPACE);
	ScanKeyInit(&key, LOGICALRELID, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(table));
	scan = systable_beginscan(catalog, index, OidIsValid(index), NULL, 1, &key);
	is_listed = systable_getnext(scan) != NULL;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return is_listed;
}

static void
refuse(Relation rel, int code, const char *reason, const char *hint)
{
	ereport(ERROR, (errcode(code), errmsg("cannot use index \"%s\"", RelationGetRelationName(rel)),
					errdetail_internal("%s", reason), errhint("%s", hint)));
}

static void
refuse_snapshot(Relation rel)
{
	refuse(rel, ERRCODE_T_R_SERIALIZATION_FAILURE,
		   "It may lack row versions that this transaction sees.", "Retry the transaction.");
}

/* `function` is the SQL function that was called, and matters only for TO_INSPECT. */
static void
check_rights(Oid table, Purpose purpose, Oid function)
{
	if (purpose == TO_QUERY)
		check_may_select(table);
	else if (purpose == TO_READ)
		check_may_read(table);
	else if (purpose == TO_INSPECT)
		check_may_inspect(table, function);
	else if (!vamana_owns_relation(table))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(table));
}

static void
check_kind(Relation rel)
{
	if (GetIndexAmRoutineByAmId(rel->rd_rel->relam, false)->ambuild != vamana_build)
		refuse(rel, ERRCODE_WRONG_OBJECT_TYPE, "It has another access method.",
			   "Name an index that was created USING vamana_gpu.");
	if (is_citus_shell(rel->rd_index->indrelid))
		refuse(rel, ERRCODE_WRONG_OBJECT_TYPE, "Citus keeps the rows of its table in shards.",
			   "Call the function on each shard's index, by run_command_on_shards(). That index "
			   "has this one's name, followed by \"_\" and the shard's ID.");
}

static void
check_file(Relation rel)
{
	const int unusable = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;

	if (rel->rd_rel->relkind == RELKIND_PARTITIONED_INDEX)
		refuse(rel, ERRCODE_WRONG_OBJECT_TYPE, "It is partitioned.",
			   "Name the index of one partition.");
	if (RELATION_IS_OTHER_TEMP(rel))
		refuse(rel, unusable, "It is a temporary index of another session.",
			   "Call the function in that session.");
	if (!rel->rd_index->indisvalid)
		refuse(rel, unusable, "It is not valid.", "Wait for its build to end, or REINDEX it.");
	if (rel->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED && RecoveryInProgress())
		refuse(rel, unusable, "It is unlogged, and this server is a standby.",
			   "Call the function on the primary.");
	if (rel->rd_index->indcheckxmin && IsolationUsesXactSnapshot() &&
		!TransactionIdPrecedes(HeapTupleHeaderGetXmin(rel->rd_indextuple->t_data),
							   GetTransactionSnapshot()->xmin))
		refuse_snapshot(rel);
}

static void
report_no_index(Oid index)
{
	const char *name = get_rel_name(index);

	ereport(ERROR, (errcode(name ? ERRCODE_WRONG_OBJECT_TYPE : ERRCODE_UNDEFINED_OBJECT),
					name ? errmsg("\"%s\" is not an index", name)
						 : errmsg("index with OID %u does not exist", index),
					errhint("Name an index that was created USING vamana_gpu.")));
}

static VamanaOpened
open_index(Oid index, Purpose purpose, Oid function)
{
	Oid table = IndexGetRelation(index, true);
	VamanaOpened opened = {0};

	if (!OidIsValid(table))
		report_no_index(index);

	/* Rights are checked twice: a lock needs them, and they may be lost while waiting for it. */
	check_rights(table, purpose, function);
	opened.heap = table_open(table, AccessShareLock);
	opened.rel = index_open(index, purpose == TO_CHANGE ? RowExclusiveLock : AccessShareLock);

	/* The index may have been dropped, and its OID reused, before the locks were granted. */
	if (opened.rel->rd_index->indrelid != table)
		report_no_index(index);
	check_rights(table, purpose, function);
	check_kind(opened.rel);
	if (purpose == TO_QUERY)
		return opened;

	check_file(opened.rel);
	opened.caller = vamana_act_as_owner(opened.heap);
	return opened;
}

VamanaOpened
vamana_sql_open(Oid index)
{
	return open_index(index, TO_READ, InvalidOid);
}

VamanaOpened
vamana_sql_open_to_query(Oid index)
{
	return open_index(index, TO_QUERY, InvalidOid);
}

VamanaOpened
vamana_sql_open_to_change(Oid index)
{
	return open_index(index, TO_CHANGE, InvalidOid);
}

VamanaOpened
vamana_sql_open_to_inspect(FunctionCallInfo fcinfo)
{
	return open_index(PG_GETARG_OID(0), TO_INSPECT, fcinfo->flinfo->fn_oid);
}

/*
 * The test is whether the snapshot sees the index's catalog row: a build waits for the table's
 * writers, so such a snapshot sees their rows too.  The planner's test, by xmin, would refuse every
 * search for as long as any old transaction lasts.
 */
void
vamana_sql_check_snapshot(const VamanaOpened *opened, Snapshot snapshot)
{
	Relation catalog;
	SysScanDesc scan;
	ScanKeyData key;

	if (!opened->rel->rd_index->indcheckxmin)
		return;
	ScanKeyInit(&key, Anum_pg_index_indexrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationGetRelid(opened->rel)));
	catalog = table_open(IndexRelationId, AccessShareLock);
	scan = systable_beginscan(catalog, IndexRelidIndexId, true, snapshot, 1, &key);
	if (systable_getnext(scan) == NULL)
		refuse_snapshot(opened->rel);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

void
vamana_sql_close(const VamanaOpened *opened)
{
	vamana_act_as_caller(&opened->caller);
	index_close(opened->rel, NoLock);
	table_close(opened->heap, NoLock);
}
