-- One of every kind of object, in syntax that version 12 accepts.
CREATE SCHEMA app;
COMMENT ON SCHEMA app IS 'It''s ours';
CREATE EXTENSION citext;
CREATE EXTENSION postgres_fdw;
CREATE COLLATION app.bytes (lc_collate = 'C', lc_ctype = 'C');
CREATE TYPE app.mood AS ENUM ('sad', 'ok');
CREATE DOMAIN app.positive AS int DEFAULT 1 NOT NULL CHECK (VALUE > 0);
CREATE TYPE app.pair AS (a int, b text COLLATE app.bytes);
COMMENT ON COLUMN app.pair.a IS 'first';
CREATE TYPE app.span AS RANGE (subtype = float8, subtype_diff = float8mi);
CREATE SEQUENCE app.ticket AS int START 50 INCREMENT -1 MINVALUE 1 MAXVALUE 50 CYCLE;
CREATE TABLE app.person (
  id bigint GENERATED ALWAYS AS IDENTITY (START 10) PRIMARY KEY WITH (fillfactor = 80),
  email citext UNIQUE DEFERRABLE,
  name varchar(40) COLLATE app.bytes NOT NULL CHECK (name IN ('a', 'b')),
  mood app.mood[] DEFAULT '{ok}',
  age app.positive,
  twice int GENERATED ALWAYS AS (age * 2) STORED,
  p app.pair,
  doc json DEFAULT '{}',
  docs json[],
  during app.span,
  born timestamptz DEFAULT '2020-01-02 03:04:05+06',
  wait interval DEFAULT '-1 day +2 hours',
  ticket int DEFAULT nextval('app.ticket'),
  "system_user" text DEFAULT E'back\\slash',
  "json" bytea DEFAULT '\x00ff',
  EXCLUDE USING gist (during WITH &&) WHERE (age > 5),
  CHECK (twice > 0 AND age BETWEEN 1 AND 200)
) WITH (autovacuum_enabled = false, toast.autovacuum_enabled = false);
ALTER TABLE app.person ALTER name SET STATISTICS 50, ALTER name SET STORAGE EXTERNAL, ALTER name SET (n_distinct = 5);
CREATE INDEX person_lower ON app.person (lower(name) DESC) INCLUDE (age) WHERE substring(name FROM 1 FOR 2) <> '';
ALTER INDEX app.person_lower ALTER 1 SET STATISTICS 20;
ALTER TABLE app.person CLUSTER ON person_pkey;
COMMENT ON INDEX app.person_pkey IS 'the key';
CREATE STATISTICS app.person_stats (ndistinct) ON name, age FROM app.person;
CREATE UNLOGGED TABLE app.scratch (n serial, code text NOT NULL);
CREATE UNIQUE INDEX scratch_code ON app.scratch (code);
ALTER TABLE app.scratch REPLICA IDENTITY USING INDEX scratch_code;
CREATE TABLE app.base (id int NOT NULL DEFAULT 1 CHECK (id > 0), note text);
CREATE TABLE app.heir (more int) INHERITS (app.base);
ALTER TABLE app.heir ALTER id DROP DEFAULT, ALTER note SET NOT NULL;
CREATE TABLE app.typed OF app.pair (a NOT NULL);
CREATE TABLE app.event (id int, day date, who bigint REFERENCES app.person, CHECK (id > 0), PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE app.event_old PARTITION OF app.event FOR VALUES FROM (MINVALUE) TO ('2020-01-01') PARTITION BY HASH (id);
CREATE TABLE app.event_old_0 PARTITION OF app.event_old FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE app.event_rest PARTITION OF app.event DEFAULT;
CREATE INDEX event_who ON app.event (who);
ALTER INDEX app.event_rest_who_idx RENAME TO named_by_hand;
CREATE TABLE app.remark (id int, day date, FOREIGN KEY (id, day) REFERENCES app.event ON DELETE CASCADE);
CREATE FUNCTION app.add(a int, b int DEFAULT 1) RETURNS int LANGUAGE sql IMMUTABLE SET search_path = app AS 'SELECT a + b /* "kept" */';
CREATE FUNCTION app.same("json" json) RETURNS json LANGUAGE sql AS 'SELECT $1';
CREATE PROCEDURE app.noop(x int) LANGUAGE plpgsql AS 'BEGIN END';
CREATE AGGREGATE app.total(int) (sfunc = app.add, stype = int, initcond = '0', parallel = safe);
CREATE OPERATOR app.### (function = app.add, leftarg = int, rightarg = int, commutator = OPERATOR(app.###));
CREATE FUNCTION app.rank(app.mood) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE CAST (app.mood AS int) WITH FUNCTION app.rank(app.mood) AS ASSIGNMENT;
CREATE VIEW app.names WITH (security_barrier) AS
  SELECT id, substring(name FROM 1 FOR 2) AS short, trim(BOTH 'x' FROM name) AS trimmed, position('a' IN name) AS at,
         extract(year FROM born) AS year, born AT TIME ZONE 'UTC' AS utc, name SIMILAR TO 'a%' AS similar_name, 1 + 1,
         (SELECT count(*) FROM app.event WHERE who = person.id) AS events
  FROM app.person WHERE age > 3 AND extract(month FROM born) > 2 ORDER BY name LIMIT 5;
COMMENT ON COLUMN app.names.short IS 'two letters';
CREATE VIEW app.plain AS SELECT id, note FROM app.base WITH CHECK OPTION;
ALTER VIEW app.plain ALTER note SET DEFAULT 'none';
CREATE MATERIALIZED VIEW app.totals AS SELECT p.name, app.total(age) AS total FROM app.person p JOIN app.event e ON e.who = p.id GROUP BY 1;
CREATE UNIQUE INDEX ON app.totals (name);
CREATE FUNCTION app.touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER touch BEFORE UPDATE OF name ON app.person FOR EACH ROW WHEN (OLD.name <> NEW.name) EXECUTE FUNCTION app.touch('x');
ALTER TABLE app.person ENABLE REPLICA TRIGGER touch;
CREATE TRIGGER touch AFTER INSERT ON app.event FOR EACH ROW EXECUTE FUNCTION app.touch();
CREATE RULE keep AS ON DELETE TO app.base WHERE old.id = 1 DO INSTEAD NOTHING;
ALTER TABLE app.base DISABLE RULE keep;
CREATE POLICY adults ON app.person AS RESTRICTIVE FOR UPDATE TO pg_monitor USING (age > 17) WITH CHECK (name <> '');
ALTER TABLE app.person ENABLE ROW LEVEL SECURITY;
CREATE TEXT SEARCH TEMPLATE app.simple (init = dsimple_init, lexize = dsimple_lexize);
CREATE TEXT SEARCH DICTIONARY app.words (template = app.simple, accept = false);
CREATE TEXT SEARCH PARSER app.parser (start = prsd_start, gettoken = prsd_nexttoken, end = prsd_end, lextypes = prsd_lextype);
CREATE TEXT SEARCH CONFIGURATION app.search (parser = app.parser);
ALTER TEXT SEARCH CONFIGURATION app.search ADD MAPPING FOR word, asciiword WITH app.words, simple;
CREATE FOREIGN DATA WRAPPER nowhere OPTIONS (debug 'true');
CREATE SERVER far TYPE 'x' VERSION '1' FOREIGN DATA WRAPPER postgres_fdw OPTIONS (dbname 'far');
CREATE FOREIGN TABLE app.remote (id int OPTIONS (column_name 'key') NOT NULL) SERVER far OPTIONS (table_name 'r');
CREATE FUNCTION app.on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE EVENT TRIGGER on_ddl ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION app.on_ddl();
