import { draw, plainChoice, spell } from './situation';
import { Stage } from './stage';

// One round: build a situation, ask the product, then let the servers show what is true.

class Violation extends Error {
  constructor(
    readonly invariant,
    detail,
  ) {
    super(`${invariant}: ${detail}`);
  }
}

function hold(condition, invariant, detail = '') {
  if (!condition) throw new Violation(invariant, detail);
}

const REJECTS = ['no-replica-identity', 'schema-rejects-writes'];
const LEFT_OUT = ['table-not-sent', 'not-subscribed', 'not-published', 'publishes-nothing', 'operations-not-published'];
const WILL_STOP = ['schema-stops-apply', 'table-missing', 'apply-not-permitted'];
/** These are true of any table that has them, and excuse no fault. */
const NO_EXCUSE = [...REJECTS, 'full-without-index', 'apply-unconfirmed', 'disabled'];

/** The server's errors that each kind of cause can stand for. Before 14 many have no code of their own. */
const ERRORS_OF = {
  'duplicate key': /^23(505|P01)/,
  'copy collides': /^23505/,
  value: /^(22|23514|23502|08P01|42804)/,
  privilege: /^(42501|0A000)/,
  publisher: /^(08P01|XX000)/,
  schema: /^(?!42501)/,
  timeout: /^55P03/,
  copy: /./,
  logged: /./,
};

/** Gives false if the servers reject the situation itself. */
async function build(stage, { pub, sub, setting, option }) {
  const subscribe = `CREATE SUBSCRIPTION s CONNECTION '$publisher' PUBLICATION p${option ? ` WITH (${option})` : ''}`;
  const steps = [
    ['pub', pub],
    ['sub', sub],
    ['pub', setting.pub],
    ['sub', setting.sub],
    ['sub', subscribe],
  ];
  for (const [side, sql] of steps) if (sql && (await stage.attempt(side, sql))) return false;
  return true;
}

async function ask(stage, ...args) {
  const result = await stage.product(...args);
  hold(result.error?.code !== 'internal', 'no command crashes', result.error?.message);
  return result;
}

/** Where the copies of several fail alike, any may be the first. */
const anyPartition = (message) => message.replace(/"(t\d\w*|heir)/g, '"t');

async function judgeStop(stage, error) {
  stage.script.push(`-- a worker fails: ${error.message} (${error.sqlstate})`);
  const { findings = [] } = await ask(stage, 'check');
  const codes = ['apply-failing', 'copy-failing', 'disabled-by-error', 'copy-retried'];
  hold(
    findings.some(({ code }) => codes.includes(code)),
    'a failing worker is reported',
  );
  // A worker that starts while its subscription is altered can miss that. Apply's present error is the next worker's.
  if (findings.some(({ code }) => code === 'apply-failing')) error = await stage.workerError(-1);
  const why = await ask(stage, 'why');
  // A disabled subscription's fault may be gone by now, so its last error is quoted without being called the cause.
  const isDisabled = findings.some(({ code }) => code === 'disabled-by-error');
  const cause = why.cause ?? (isDisabled ? { kind: 'past', message: why.log?.error } : undefined);
  const isQuoted = anyPartition(cause?.message ?? '').includes(
    anyPartition(error.message.replace(/^could not .*ERROR: +/, '')),
  );
  hold(isQuoted || ERRORS_OF[cause?.kind]?.test(error.sqlstate), 'why names the true cause', cause?.kind);
  // A worker finds a column unwritable before its COPY can.
  if (cause.kind === 'logged' || (cause.kind === 'copy' && error.sqlstate !== '55000'))
    hold(isQuoted, 'why quotes the true error');
}

/** Runs the probes, and gives the first of each way in which one went wrong. */
async function probe(stage, spelled, probes, isLive) {
  const seen = {};
  const watch = async () => {
    seen.stop ??= await stage.settle();
    const rows = seen.stop ? [] : await stage.differences(spelled);
    if (rows.length && !seen.rows) stage.script.push(`-- rows differ: ${(seen.rows = rows.join(' '))}`);
  };
  for (const sql of probes) {
    const error = await stage.attempt('pub', sql);
    // Any other error is the table's own rule, which has nothing to do with replication.
    if (['55000', '42P10'].includes(error?.code) && !seen.isReceived) {
      seen.isReceived = await stage.isPublished(error);
      stage.script.push(`pub: ${sql}; -- ${(seen.rejection = error.message)}`);
    }
    if (!error && isLive && !seen.stop) await watch();
  }
  if (!isLive) await stage.attempt('sub', 'ALTER SUBSCRIPTION s ENABLE').then(watch);
  return seen;
}

function judgeVerdicts(findings, { rejection, isReceived, stop, rows }, isPlanted) {
  const has = (codes) => findings.some(({ code }) => codes.includes(code));
  const isWarned = findings.some(
    ({ code, severity }) => (severity !== 'note' || code === 'operations-not-published') && !NO_EXCUSE.includes(code),
  );
  hold(!isReceived || has(REJECTS), 'a rejected write was foretold', rejection);
  hold(!stop || isWarned || isPlanted, 'a stop was foretold', stop?.message);
  hold(!rows || isWarned || isPlanted, 'lost changes were foretold', rows);
  hold(rejection || !has(REJECTS), 'no false alarm of rejected writes');
  // A change that the publisher rejects cannot show what apply would do with it.
  hold(stop || rejection || !has(WILL_STOP), 'no false alarm of a stop');
}

async function writesWork(stage) {
  const works = [];
  // The division takes each write back.
  for (const sql of ['INSERT INTO t (id, k) VALUES (77, 77)', 'UPDATE t SET k = k', 'DELETE FROM t'])
    works.push(await stage.rows('pub', `${sql}; SELECT 1 / 0`).catch(({ code }) => code === '22012'));
  return works;
}

/** Runs an operation, and judges what must hold whatever its exit code. */
async function operate(stage, ...args) {
  const [writes, state] = [await writesWork(stage), await stage.subscriptionState()];
  const result = await ask(stage, ...args, '--yes');
  hold(
    (await writesWork(stage)).every((works, i) => works || !writes[i]),
    "the publisher's writes still work",
  );
  hold((await stage.value('sub', 'SELECT count(*) FROM other WHERE id = 1')) === '1', 'other tables are untouched');
  if (result.exit === 2 && (await stage.subscriptionState()) !== state) {
    const { findings = [] } = await ask(stage, 'check');
    hold(
      findings.some(({ code }) => /-unfinished$|^disabled-by-error$/.test(code)),
      'a failure leaves the subscription as it was, or a finding',
    );
  }
  await stage.forgetErrors();
  return result;
}

async function followAdvice(stage) {
  const advised = (await ask(stage, 'check')).findings?.filter(({ code, fix }) => REJECTS.includes(code) && fix) ?? [];
  for (const { side, statements } of advised.flatMap(({ fix }) => fix.steps)) {
    const error = await stage.attempt(side === 'publisher' ? 'pub' : 'sub', statements);
    hold(!error, 'advice can be followed', error?.message);
  }
  const { findings } = advised.length ? await ask(stage, 'check') : {};
  const isLeft = ({ title }) =>
    findings.some(
      (each) => each.title === title && each.message === advised.find((old) => old.title === title).message,
    );
  hold(!advised.some(isLeft), 'advice works');
}

const BEFORE = {
  advice: followAdvice,
  ddl: (stage) => operate(stage, 'ddl', '--apply', '--drop'),
  setup: (stage) => operate(stage, 'setup'),
};

const AFTER = {
  repair: ['repair'],
  resync: ['resync', '--all'],
  'fenced resync': ['resync', '--all', '--method', 'fenced'],
  'catch-up': ['catch-up', '--drop'],
};

/** `isWhole` says that all of t is subscribed, so that what is promised of its tables is promised of t. */
async function judgeAfter(stage, spelled, after, { stop, rows }, isWhole) {
  if (after === 'verify' && !stop) {
    const { exit } = await ask(stage, 'verify');
    const differing = await stage.differences(spelled);
    hold(exit !== 0 || !differing.length || !isWhole, 'verified rows are equal', differing.join(' '));
  }
  if (!AFTER[after]) return;
  const { exit } = await operate(stage, ...AFTER[after]);
  if (exit !== 0) return;
  const error = await stage.settle();
  hold(!error, `apply runs after ${after}`, error?.message);
  const differing = await stage.differences(spelled);
  // A catch-up promises the backlog, not rows that were wrong before it.
  hold(
    !differing.length || !isWhole || (after === 'catch-up' && rows),
    `rows are equal after ${after}`,
    differing.join(' '),
  );
}

async function explore(stage, situation, spelled) {
  const copyError = await stage.settle();
  if (copyError) return judgeStop(stage, copyError).then(() => 'a copy fails');
  // A subscriber that is older than the filter copies without it, and nothing afterwards shows that.
  let isPlanted = Boolean(spelled.filter) && stage.databases.sub.cluster.version < 15;
  for (const { pub, sub, rows } of spelled.drifts) {
    const error = (pub && (await stage.attempt('pub', pub))) || (sub && (await stage.attempt('sub', sub)));
    isPlanted ||= rows && !error;
  }
  const { plan } = (!(await stage.settle()) && (await BEFORE[situation.before]?.(stage))) || {};
  isPlanted ||= plan?.steps.some(({ hazards }) => hazards.some(({ kind }) => kind === 'needs-resync'));
  const isLive = situation.state === 'enabled';
  if (!isLive) await stage.disable();
  const { findings, error } = await ask(stage, 'check');
  hold(findings, 'check answers', error?.message);
  const probes = [...spelled.probes, ...(situation.after === 'nothing' ? ['TRUNCATE t'] : [])];
  const seen = await probe(stage, spelled, probes, isLive);
  judgeVerdicts(findings, seen, isPlanted);
  if (seen.stop) await judgeStop(stage, seen.stop);
  const altering = findings
    .filter(
      ({ code, message }) =>
        code === 'schema-silently-changes-data' || message.includes('changes others without an error'),
    )
    .map(({ object }) => object);
  // An operation promises the rows as apply would store them, so what check has said that apply alters is left out.
  const altered = altering.flatMap((object) => /^column .*\.(\w+)$/.exec(object)?.[1] ?? []);
  // A catch-up leaves the rows to apply, and so to the setting that check has warned of.
  if (situation.after === 'catch-up' && findings.some(({ code }) => code === 'setting-garbles-values'))
    altered.push('v');
  const isWhole =
    !findings.some(({ code }) => LEFT_OUT.includes(code)) &&
    !altering.some((object) => /^(trigger|table) /.test(object));
  await judgeAfter(stage, { ...spelled, altered }, situation.after, { ...seen, rows: seen.rows || isPlanted }, isWhole);
  return seen.stop ? 'apply stops' : seen.rejection ? 'writes are rejected' : seen.rows ? 'rows differ' : 'all arrives';
}

/** Gives no outcome if the servers reject the situation. */
export async function play(clusters, situation) {
  const spelled = spell(situation);
  // A build without ICU cannot make every database.
  const stage = await Stage.open(clusters, spelled.setting.database).catch((error) =>
    error.code === '0A000' ? undefined : Promise.reject(error),
  );
  if (!stage) return { situation };
  try {
    return { situation, outcome: (await build(stage, spelled)) && (await explore(stage, situation, spelled)) };
  } catch (error) {
    const invariant = error instanceof Violation ? error.invariant : 'the round ends';
    return {
      situation,
      outcome: 'a violation',
      invariant,
      report: [...stage.script, error instanceof Violation ? error.message : error.stack],
    };
  } finally {
    await stage.close();
  }
}

export async function playSeed(clusters, seed) {
  for (let attempt = 0; ; attempt++) {
    const result = await play(
      clusters,
      draw(
        `${seed}.${attempt}`,
        clusters.map(({ version }) => version),
      ),
    );
    if (result.outcome) return result;
  }
}

/** Makes each choice the plain one, as long as the same invariant still breaks. */
export async function shrink(clusters, failure) {
  for (const dimension of Object.keys(failure.situation).reverse()) {
    const plain = plainChoice(dimension);
    if (failure.situation[dimension] === plain) continue;
    const simpler = await play(clusters, { ...failure.situation, [dimension]: plain });
    if (simpler.invariant === failure.invariant) failure = simpler;
  }
  return failure;
}

export function describeFailure({ situation, report }) {
  const choices = Object.entries(situation).filter(([dimension, choice]) => choice !== plainChoice(dimension));
  return [JSON.stringify(Object.fromEntries(choices)), ...report].join('\n  ');
}
