import { expect, test } from 'vitest';
import { failAt } from '../support/failAt';
import { folderOf } from '../support/migrations';
import { exhaustive, useServers } from '../support/replica';
import { clientTool, Database, run } from '../support/servers';

// Every operation fails at every step in each way. psql then judges the promise: the publisher's writes work, no other
// table has changed, and the subscription is as it was, or else a finding says what is left. The same command finishes it.

const servers = useServers();
const schema = 'CREATE TABLE t (id serial PRIMARY KEY, a int); CREATE TABLE other (id int PRIMARY KEY)';
const rows = 'INSERT INTO t (a) SELECT generate_series(1, 20); INSERT INTO other VALUES (1)';
const DAMAGE = 'UPDATE t SET a = 0 WHERE id < 4';
const stuck = async (replica) => {
  await replica.sub.sql('INSERT INTO t VALUES (50, 50)');
  await replica.failing(() => replica.pub.sql('INSERT INTO t VALUES (50, 50)'));
};
const backlog = (sql) => async (replica) => {
  await replica.disable();
  await replica.pub.sql(sql);
};
const SETUP = ['setup', '--publication', 'p', '--all-tables'];

/** `ends` is how it leaves the subscription, if not running. `left` are the findings that may stand for a changed one. */
const OPERATIONS = {
  pause: { args: ['pause'], ends: 'f' },
  resume: { args: ['resume'], before: (replica) => replica.succeeds('pause', '--yes') },
  step: { args: ['step'], before: backlog('INSERT INTO t VALUES (50, 1)'), ends: 'f' },
  skip: { args: ['skip'], before: stuck, once: true },
  'remove local row': { args: ['why', '--remove-local-row'], before: stuck },
  trial: { args: ['why', '--trial'], before: stuck, code: 1, after: 'DELETE FROM t WHERE id = 50' },
  repair: { args: ['repair'], before: (replica) => replica.sub.sql(DAMAGE) },
  swap: { args: ['resync', 't'], before: (replica) => replica.sub.sql(DAMAGE), left: ['resync-unfinished'] },
  'fenced copy': {
    args: ['resync', 't', '--method', 'fenced'],
    before: (replica) => replica.sub.sql(DAMAGE),
    left: ['resync-unfinished'],
  },
  ddl: {
    args: ['ddl', '--apply'],
    before: (replica) => replica.pub.sql('ALTER TABLE t ADD b int, ADD CHECK (a >= 0); CREATE INDEX ON t (a)'),
  },
  sequences: { args: ['sequences'] },
  'catch-up': {
    args: ['catch-up'],
    before: (replica) =>
      replica.failing(() => replica.pub.sql('ALTER TABLE t ADD b int DEFAULT 7; INSERT INTO t VALUES (50, 1)')),
    left: ['catch-up-unfinished'],
  },
  replay: {
    since: 14,
    args: ['markers', '--replay'],
    async before(replica) {
      await replica.succeeds('markers', '--install', '--yes');
      await backlog('ALTER TABLE t ADD b int DEFAULT 7; INSERT INTO t VALUES (50, 1); CREATE INDEX ON t (b)')(replica);
    },
    ends: 'f',
    left: ['paused'],
  },
  guard: { args: ['guard'] },
  rollout: {
    async before(replica) {
      const wanted = await Database.create(
        servers.publisher,
        `${schema}; ALTER TABLE t ALTER a SET NOT NULL, ADD CHECK (a > 0); CREATE UNIQUE INDEX ON t (id, a)`,
      );
      replica.more = ['--wanted', wanted.uri];
    },
    args: ['rollout'],
  },
  migrate: {
    before: (replica) => (replica.more = [folderOf(['UPDATE t SET a = a + 1; ALTER TABLE t ADD b int DEFAULT 1'])]),
    args: ['migrate'],
    left: ['migration-unfinished'],
  },
  'set-up': { args: SETUP, blank: true, left: ['setup-unfinished'] },
  abandon: {
    args: ['setup', '--abandon'],
    blank: true,
    async before(replica) {
      const { steps } = (await replica.json(...SETUP)).plan;
      await failAt([...SETUP, '--yes', ...replica.flags], steps.length, 'an error');
    },
    ends: '',
    left: ['setup-unfinished'],
  },
  cutover: { args: ['cutover', '--drop', '--quiet', '1'], ends: '', left: ['cutover-unfinished'] },
  // switch.test.ts does the same to the cutover that blocks the writes, whose promise is another.
  unblock: {
    args: ['cutover', '--unblock'],
    async before(replica) {
      const { steps } = (await replica.json('cutover', '--block-writes')).plan;
      const step = steps.findIndex(({ title }) => title.startsWith('Block the writes')) + 1;
      await fail(replica, ['cutover', '--block-writes', '--yes', ...replica.flags], step, 'a kill');
    },
    left: ['write-block-left'],
  },
  undo: {
    args: ['undo'],
    async before(replica) {
      await replica.disable();
      replica.more = ['--xid', await replica.pub.query('DELETE FROM t; SELECT txid_current()')];
    },
    ends: 'f',
  },
  // failover.test.ts does the same to a repoint, which needs a promotion.
  drop: { args: ['drop'], ends: '' },
};

const stateOf = (replica) =>
  replica.property(
    "subenabled, subslotname, obj_description(oid, 'pg_subscription'), (SELECT count(*) FROM pg_subscription_rel)",
  );

async function fail(replica, args, step, how) {
  const cut = [replica.pub, replica.sub].map(({ cluster, uri }) => [clientTool(cluster, 'psql'), uri]);
  if (how !== 'a kill') return failAt(args, step, how, cut);
  const { code, stderr } = await run(process.execPath, ['out/killAt.js', JSON.stringify([args, step])]);
  return { code: code === 0 ? undefined : code, printed: stderr };
}

const WAYS = ['an error', 'a lost connection', 'a kill'];

test.for(Object.keys(OPERATIONS).flatMap((name, i) => (exhaustive ? WAYS : [WAYS[i % 3]]).map((how) => [name, how])))(
  '%s is no worse after %s at any step',
  { timeout: 600_000 },
  async ([name, how], { skip }) => {
    const {
      args,
      before,
      blank,
      ends = 't',
      left = [],
      since = 0,
      once,
      after = '',
      code: success = 0,
    } = OPERATIONS[name];
    skip(servers.publisher.version < since);
    for (let step = 1; ; step++) {
      const replica = await (blank ? servers.blank(`${schema}; ${rows}`) : servers.replica({ schema, rows }));
      await before?.(replica);
      const command = [...args, ...(replica.more ?? []), '--yes'];
      const was = await stateOf(replica);
      const { code, printed } = await fail(replica, [...command, ...replica.flags], step, how);
      if (code === undefined) return expect(step).toBeGreaterThan(1);
      const context = `step ${step}: ${printed}`;
      expect(code, context).toBe(how === 'a kill' ? 'SIGKILL' : 2);
      await replica.pub.sql('BEGIN; INSERT INTO t VALUES (99, 9); UPDATE t SET a = a + 1; DELETE FROM t; ROLLBACK');
      if (!blank) expect(await replica.sub.sql('TABLE other'), context).toBe('1');
      if ((await stateOf(replica)) !== was) {
        const { findings } = await replica.json('check');
        // Only a kill can leave it merely stopped.
        const allowed = [...left, ...(how === 'a kill' ? ['paused', 'disabled'] : [])];
        expect(
          findings.filter((finding) => allowed.includes(finding.code)),
          context,
        ).not.toEqual([]);
      }
      const isSkipped = once && !(await replica.json('pending')).transactions.length;
      if (!isSkipped) expect(await replica.cli(...command), context).toMatchObject({ code: success });
      if (once) await replica.succeeds('resume', '--yes');
      expect(await replica.property('subenabled'), context).toBe(ends);
      await replica.sub.sql(after);
      if (ends === 'f') await replica.succeeds('resume', '--yes');
      if (ends) expect(await replica.differing('t', 'other'), context).toEqual([]);
      else expect(await replica.pub.sql('SELECT count(*) FROM pg_replication_slots'), context).toBe('0');
      await replica.remove();
    }
  },
);
