import fc from 'fast-check';
import { expect, test } from 'vitest';
import { bareNames } from '../../src/engine/schema/bodies';
import { parseCsvlog, parseJsonlog, parseStderr } from '../../src/engine/stuck/logFormats';

fc.configureGlobal({ seed: 20261227, numRuns: 300 });
const text = fc
  .string({ unit: fc.constantFrom('"', ',', '\n', ' ', '[7]', 'ERROR:  ', 'é', 'a') })
  .map((rest) => `m${rest}.`);
const entries = fc.array(
  fc.record({
    pid: fc.integer({ min: 1, max: 4e6 }),
    severity: fc.constantFrom('LOG', 'ERROR', 'FATAL'),
    message: text,
    detail: text,
  }),
);
const TIME = '2026-01-02 03:04:05.678 UTC';
const PREFIXES = {
  '%m [%p] ': (pid) => `${TIME} [${pid}] `,
  '%m [%p] %q%u@%d ': (pid) => `${TIME} [${pid}] `,
  '%t:%r:%u@%d:[%p]:': (pid) => `2026-01-02 03:04:05 UTC::@:[${pid}]:`,
  '%t-%c-': (pid) => `2026-01-02 03:04:05 UTC-67a1b2c3.${pid.toString(16)}-`,
  '%-8p|': (pid) => `${String(pid).padEnd(8)}|`,
};

test('a log is read back in each format, whatever its messages hold and wherever its tail was cut', () => {
  fc.assert(
    fc.property(entries, fc.constantFrom(...Object.keys(PREFIXES)), (all, prefix) => {
      const line = (pid, label, body) => `${PREFIXES[prefix](pid)}${label}:  ${body.replaceAll('\n', '\n\t')}\n`;
      const quoted = (value) => `"${value.replaceAll('"', '""')}"`;
      const logOf = (write) => `cut" off\n${all.map(write).join('')}`;
      expect(
        parseStderr(
          logOf(({ pid, severity, message, detail }) => line(pid, severity, message) + line(pid, 'DETAIL', detail)),
          prefix,
        ),
      ).toEqual(all);
      expect(
        parseCsvlog(
          logOf(
            ({ pid, severity, message, detail }) =>
              `${TIME},,,${pid},,,,,,,,${severity},XX000,${quoted(message)},${quoted(detail)},,,,,\n`,
          ),
        ),
      ).toEqual(all);
      expect(
        parseJsonlog(logOf(({ severity, ...rest }) => `${JSON.stringify({ error_severity: severity, ...rest })}\n`)),
      ).toEqual(all);
    }),
  );
});

test.each([
  ['INSERT INTO Audit VALUES (1)', 'audit', true],
  ['INSERT INTO "Audit" SELECT 1', 'Audit', true],
  ['INSERT INTO public.audit SELECT 1', 'audit', false],
  ['INSERT INTO public . audit SELECT 1', 'public', false],
  ['PERFORM Helper (1)', 'helper(', true],
  ['PERFORM s.helper(1)', 'helper(', false],
  ["RAISE NOTICE 'from audit' -- update audit", 'audit', false],
  ['WITH audit AS (SELECT 1) SELECT * FROM audit', 'audit', false],
  ['SELECT a IS DISTINCT FROM audit, extract(day FROM audit)', 'audit', false],
])('in %s, %s needs a search_path: %s', (body, name, isBare) => {
  const routine = {
    props: { sql: `CREATE FUNCTION f()\nAS $function$${body}$function$` },
    facts: { usesSearchPath: true },
  };
  expect(bareNames(routine).includes(name)).toBe(isBare);
});
