#include "postgres.h"
#include "fmgr.h"
extern int xk[16];
PG_FUNCTION_INFO_V1(x_set);
Datum x_set(PG_FUNCTION_ARGS) { xk[PG_GETARG_INT32(0)] = PG_GETARG_INT32(1); PG_RETURN_INT32(0); }
