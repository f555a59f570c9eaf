import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { findPromtool } from '../support/promtool';
import { bytesIn, millisecondsIn, parseTime } from '../../src/core/units';
import { readPolicy, writeAcknowledgement } from '../../src/engine/diagnose/policy';
import { parseListenAddress } from '../../src/engine/monitor/exporter';
import { run } from '../support/servers';

const fileWith = (content) => {
  const path = join(mkdtempSync(join(tmpdir(), 'replica-lens-policy-')), 'policy.json');
  writeFileSync(path, content);
  return path;
};

test('the alert rules fire when they should, and only then', async () => {
  expect(await run(findPromtool(), ['test', 'rules', 'test/unit/alerts.test.yml'])).toMatchObject({ code: 0 });
});

test('sizes, spans and times are read as people write them', () => {
  expect([' 1.5 gb', '10kB', '10', 'MB', '5min'].map(bytesIn)).toEqual([
    1.5 * 2 ** 30,
    10_240,
    undefined,
    undefined,
    undefined,
  ]);
  expect(['5 Minutes', '250ms', '2H', '7d', '5MB'].map(millisecondsIn)).toEqual([
    300_000,
    250,
    7_200_000,
    604_800_000,
    undefined,
  ]);
  expect(parseTime('10 min ago', 'ago', 1e6)).toBe(400_000);
  for (const text of ['2026-02-30', '01/02/2026', '2026-01-01 25:00', ''])
    expect(() => parseTime(text, 'ago')).toThrow('is not a time');
  fc.assert(
    fc.property(fc.integer({ min: 0, max: 4e12 }), fc.integer({ min: -12, max: 12 }), (time, hours) => {
      const local = new Date(time + hours * 3_600_000).toISOString().slice(0, -1).replace('T', ' ');
      expect(parseTime(`${local}${hours < 0 ? '-' : '+'}${String(Math.abs(hours)).padStart(2, '0')}`, 'ago')).toBe(
        time,
      );
    }),
    { seed: 17 },
  );
});

test('metrics are served on loopback unless a host is named', () => {
  expect(['9187', ':9187', ' 0.0.0.0:1', '[::1]:2'].map(parseListenAddress)).toEqual([
    { host: '127.0.0.1', port: 9187 },
    { host: '127.0.0.1', port: 9187 },
    { host: '0.0.0.0', port: 1 },
    { host: '::1', port: 2 },
  ]);
  for (const text of ['70000', 'http://x:1', 'x']) expect(() => parseListenAddress(text)).toThrow('not an address');
});

test('the shared file keeps any text and its other entries, and a bad one is named and left alone', () => {
  const path = fileWith('\ufeff{\r\n"maxLag": ["5min", "1GB"]\r\n}');
  const until = Date.now() + 60_000;
  fc.assert(
    fc.property(fc.string({ unit: 'grapheme' }), (text) => {
      const entry = { code: 'paused', object: 'subscription s', reason: `<${text}>`, until };
      writeAcknowledgement(path, entry);
      expect(readPolicy(path)).toEqual({ maxLagSeconds: 300, maxLagBytes: 2 ** 30, acknowledged: [entry] });
    }),
    { seed: 17 },
  );
  for (const [content, cause] of [
    ['{"maxlag": "5min"}', /maxlag: there is no such field/],
    ['{"maxLag": "5"}', /is not a lag/],
    ['{"acknowledged": [{"code": "a", "object": "b", "until": "2030-01-01"}]}', /acknowledged.0.reason: it is missing/],
    ['{"acknowledged": [{"code": "a", "object": "b", "reason": "c", "until": "7d"}]}', /a date is needed/],
    ['{', /JSON/],
  ]) {
    const bad = fileWith(content);
    expect(() => writeAcknowledgement(bad, { code: 'a', object: 'b', reason: 'c', until })).toThrow(cause);
    expect(readFileSync(bad, 'utf8')).toBe(content);
  }
});
