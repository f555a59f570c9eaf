// A loaded server spaces its samples in ways that a test on a real one cannot ask for.
import { expect, test } from 'vitest';
import { HealthTracker } from '../../src/engine/topology/health';

const apply = (pid, lsn = 100n) => ({ pid, type: 'apply', blockedBy: [], latestEndLsn: lsn, receivedLsn: lsn });
const sync = (pid) => ({ pid, type: 'synchronization', relation: 7, blockedBy: [] });

/** Each sample is its time, its workers, and what there is to say of table 7. The publisher stands at LSN 100. */
function judge(...samples) {
  const tracker = new HealthTracker();
  return samples.map(([time, workers, table]) =>
    tracker.observe({
      subscription: { enabled: true, journal: {}, workers, relations: table ? [{ oid: 7, ...table }] : [] },
      subscriber: { takenAt: time, server: { retryInterval: 200 } },
      publisher: { slots: [], server: { lsn: 100n } },
    }),
  );
}

test('a worker that was slow to start is not stalled, and one that then stands still is', () => {
  const states = (lsn) =>
    judge([0, []], [2100, []], [2400, [apply(1, lsn)]], [4700, [apply(1, lsn)]]).map(({ state }) => state);
  expect(states(100n)).toEqual(['starting', 'starting', 'checking', 'streaming']);
  expect(states(50n)).toEqual(['starting', 'starting', 'checking', 'stalled']);
});

test.for(['i', 'd'])('a copy in state %s whose workers each outlive a sample is never taken for sound', (state) => {
  const pids = [11, 11, 11, undefined, 12, 12, 13];
  const verdicts = judge(...pids.map((pid, i) => [250 * i, [apply(1), ...(pid ? [sync(pid)] : [])], { state }]));
  expect(verdicts.findIndex(({ settled }) => settled)).toBe(pids.length - 1);
  expect([...verdicts.at(-1).stuckCopies]).toEqual([7]);
});

test('a copy is sound once its rows rise, or once its worker has lasted', () => {
  const last = (time, rowsCopied) =>
    judge(
      [0, [apply(1), sync(11)], { state: 'd', rowsCopied: 5 }],
      [time, [apply(1), sync(11)], { state: 'd', rowsCopied }],
    ).at(-1);
  expect(
    [last(200, 5), last(200, 6), last(2000, 5)].map(({ settled, stuckCopies }) => [settled, stuckCopies.size]),
  ).toEqual([
    [false, 0],
    [true, 0],
    [true, 0],
  ]);
});

test.for([
  [true, 100n, 'streaming'],
  [true, 50n, 'stalled'],
  [false, 100n, 'stalled'],
])('a worker that has been sent nothing, with its slot active (%s) at %s, is %s', ([active, lsn, expected]) => {
  const tracker = new HealthTracker();
  const workers = [{ pid: 1, type: 'apply', blockedBy: [] }];
  const slots = [{ name: 's', type: 'logical', database: 'd', active, confirmedFlushLsn: lsn }];
  const [, last] = [0, 2500].map((takenAt) =>
    tracker.observe({
      subscription: { enabled: true, slotName: 's', journal: {}, workers, relations: [] },
      subscriber: { takenAt, server: { retryInterval: 200 } },
      publisher: { slots, server: { lsn: 100n, database: 'd' } },
    }),
  );
  expect(last.state).toBe(expected);
});

test.for([
  ['none has failed', { apply: 0 }, 300, 200, 'streaming'],
  ['some have failed, and it is new', { apply: 3 }, 300, 200, 'checking'],
  ['failures are not counted, and it is new', undefined, 300, 200, 'checking'],
  ['some have failed, long ago', { apply: 3 }, 60_000, 200, 'streaming'],
  ['its age is hidden', { apply: 3 }, undefined, 200, 'checking'],
  ['its age is hidden, and it was watched for long', { apply: 3 }, undefined, 2300, 'streaming'],
])('without the publisher, a worker that has had only a keepalive: %s', ([, errors, age, watched, expected]) => {
  const tracker = new HealthTracker();
  const observe = (takenAt, lsn) =>
    tracker.observe({
      subscription: {
        enabled: true,
        journal: {},
        errors,
        originLsn: 50n,
        workers: [{ ...apply(1, lsn), age }],
        relations: [],
      },
      subscriber: { takenAt, server: { retryInterval: 200 } },
    });
  observe(0, 50n);
  expect(observe(watched, 100n).state).toBe(expected);
});
