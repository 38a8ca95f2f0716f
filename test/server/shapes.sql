-- Queries that keep few rows, for test_shapes.py, which fills in a table and a distance.

SELECT i.id FROM {table} i WHERE meta->>'k'='7' ORDER BY {distance} LIMIT 5;
SELECT i.id, i::text, i.ctid, i.tableoid, i.xmin FROM {table} i WHERE meta->>'k'='7' AND (SELECT
    true) ORDER BY {distance} LIMIT 5;
SELECT i.id, i::text, d::text, i.ctid, i.tableoid FROM {table} i JOIN docs d USING (doc) WHERE
    info->>'k'='7' ORDER BY {distance} LIMIT 5;
SELECT i.id, i.tableoid FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' AND (SELECT
    true) AND now() IS NOT NULL ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' AND (SELECT false) ORDER BY
    {distance} LIMIT 5;
SELECT i.id, x.c FROM {table} i LEFT JOIN (SELECT doc, coalesce(owner,3) c, 1 one FROM docs WHERE
    info->>'h'='1') x USING (doc) WHERE meta->>'k'='7' ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i LEFT JOIN docs d USING (doc) WHERE d.doc IS NULL ORDER BY {distance}
    LIMIT 5;
SELECT i.id FROM docs d LEFT JOIN {table} i ON i.doc=d.doc AND i.id%2=0 WHERE info->>'k'='7' ORDER
    BY {distance} LIMIT 5;
SELECT i.id FROM docs d FULL JOIN {table} i USING (doc) WHERE coalesce(info->>'k','')='7' ORDER BY
    {distance} LIMIT 5;
SELECT i.id FROM {table} i WHERE NOT EXISTS (SELECT FROM docs d WHERE d.doc=i.doc AND
    info->>'k'<>'7') ORDER BY {distance} LIMIT 5;
SELECT i.id, name FROM {table} i JOIN docs d USING (doc) LEFT JOIN owners o USING (owner) JOIN
    grants g USING (doc) WHERE reader+0=150 AND meta->>'h'='1' AND EXISTS (SELECT FROM items j WHERE
    j.id=i.id+1) ORDER BY {distance} LIMIT 5;
SELECT i.id, name FROM {table} i JOIN docs d USING (doc) JOIN owners o USING (owner) WHERE
    lower(name)='n3' AND tags @> '{{1}}' ORDER BY {distance} LIMIT 5 OFFSET 3;
SELECT i.id, t FROM {table} i, unnest(tags) t WHERE t+0=17 ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i JOIN (VALUES (1),(70),(900)) x(doc) USING (doc) WHERE meta->>'h'='1'
    ORDER BY {distance} LIMIT 5;
SELECT i.id, z FROM {table} i LEFT JOIN LATERAL (SELECT d.owner+i.id z FROM docs d WHERE
    d.doc=i.doc) x ON true WHERE z%300=1 ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i WHERE tenant IN (SELECT tenant FROM members) OR (SELECT false) ORDER BY
    {distance} LIMIT 5;
SELECT i.id FROM {table} i WHERE (tenant IN (SELECT tenant FROM members) OR (SELECT true)) AND
    meta->>'k'='8' ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i WHERE EXISTS (SELECT FROM grants g WHERE g.doc=i.doc AND reader=150) OR
    tenant=3 ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i WHERE EXISTS (SELECT FROM grants g WHERE g.doc=i.doc AND reader=150) OR
    EXISTS (SELECT FROM members WHERE u='x') ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i JOIN docs d USING (doc) WHERE (EXISTS (SELECT FROM grants g WHERE
    g.doc=i.doc AND reader=150) OR 3 IN (SELECT tenant FROM members)) AND info->>'h'='0' ORDER BY
    {distance} LIMIT 5;
SELECT i.id FROM {table} i WHERE doc NOT IN (SELECT doc FROM docs) ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i WHERE doc::bigint IN (SELECT doc FROM grants WHERE reader=150) OR doc IN
    (SELECT doc::bigint+1 FROM grants WHERE reader=150) ORDER BY {distance} LIMIT 5;
SELECT n, s.id FROM generate_series(0,6) n, LATERAL (SELECT i.id FROM {table} i JOIN docs d USING
    (doc) WHERE info->>'k'=(n/2)::text ORDER BY {distance} LIMIT 3) s;
SELECT n, s.id FROM generate_series(0,6) n, LATERAL (SELECT i.id FROM {table} i WHERE (tenant=n OR
    n=3) AND id%3=0 ORDER BY {distance} LIMIT n) s;
SELECT n, s.id FROM generate_series(0,6) n, LATERAL (SELECT i.id FROM {table} i WHERE id BETWEEN
    n*1000 AND n*1000+40 AND 1-{distance} > n/100.0 ORDER BY {distance} LIMIT 3) s;
SELECT n, (SELECT i.id FROM {table} i WHERE doc = (SELECT max(doc) FROM docs WHERE owner=n) ORDER BY
    {distance} LIMIT 1) FROM generate_series(0,6) n;
SELECT n, s.id FROM generate_series(0,6) n, LATERAL (SELECT i.id FROM {table} i WHERE doc IN (SELECT
    doc FROM docs WHERE owner=n) ORDER BY {distance} LIMIT 3) s;
SELECT n, s.id FROM generate_series(-2,2) n, LATERAL (SELECT i.id FROM {table} i WHERE
    meta->>'k'='7' ORDER BY {distance}*n DESC, id LIMIT 3) s;
WITH RECURSIVE r(n,id) AS (SELECT 0,0 UNION ALL SELECT n+1,(SELECT i.id FROM {table} i JOIN docs
    USING (doc) WHERE info->>'k'=n::text ORDER BY {distance} LIMIT 1) FROM r WHERE n<4) TABLE r;
SELECT DISTINCT i.id, {distance} FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' ORDER
    BY 2 LIMIT 5;
SELECT i.id, row_number() OVER (ORDER BY 1-{distance} DESC) r FROM {table} i JOIN docs d USING (doc)
    WHERE info->>'k'='7' ORDER BY r LIMIT 5;
SELECT i.id, count(*) OVER () FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' ORDER BY
    {distance} LIMIT 5;
SELECT i.doc, min({distance}) FROM {table} i WHERE meta->>'k'='7' GROUP BY 1 ORDER BY 2 LIMIT 5;
SELECT max(1-{distance}), min({distance}) FROM {table} i WHERE meta->>'k'='7';
SELECT count(*) FROM {table} i WHERE {distance} < 0.4;
SELECT i.id, i::text FROM {table} i JOIN docs USING (doc) WHERE 1-{distance} > 0.6 AND tags @>
    '{{1}}' ORDER BY id;
SELECT d.doc FROM docs d WHERE EXISTS (SELECT FROM {table} i WHERE i.doc=d.doc AND {distance}<0.4)
    ORDER BY 1;
SELECT i.id, unnest(tags) FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' ORDER BY
    {distance} LIMIT 5;
SELECT i.id FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' ORDER BY {distance}, d.owner
    FETCH FIRST 5 ROWS WITH TIES;
SELECT i.id FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' ORDER BY {distance} LIMIT 5
    FOR UPDATE;
SELECT * FROM (SELECT i.id, 1-{distance} s FROM {table} i JOIN docs d USING (doc) WHERE
    info->>'k'='7' ORDER BY s DESC) x WHERE s>0.01 LIMIT 5;
(SELECT i.id, {distance} FROM {table} i WHERE meta->>'k'='7') UNION ALL (SELECT i.id, {distance}
    FROM {table} i JOIN docs USING (doc) WHERE info->>'k'='9') ORDER BY 2 LIMIT 5;
SELECT i.id FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' AND i.id >= (SELECT 3500)
    ORDER BY {distance} LIMIT 5;
SELECT i.id FROM {table} i JOIN docs d USING (doc) WHERE info->>'k'='7' AND i.id >=
    length(now()::text)*0+3500 ORDER BY {distance} LIMIT 500;
SELECT i.id FROM {table} i WHERE ((SELECT true) OR tenant = 3) AND ((SELECT false) OR doc = 9) ORDER
    BY {distance} LIMIT 5;
SELECT i.id, t FROM (SELECT id, v, pi() + extract(year FROM now())::int t FROM {table} UNION ALL
    SELECT id + 9000, v + v + v, 0.3 FROM items WHERE id < 0) i WHERE {distance} < t AND id % 400 =
    0 ORDER BY {distance} LIMIT 3;
