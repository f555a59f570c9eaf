import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { SEVERITY_OF } from '../../src/engine/diagnose/inspection';

const textOf = (folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith('.ts'))
    .map((name) => readFileSync(join(folder, name), 'utf8'))
    .join('\n');

test('every finding code is in the manual, and in a test on real servers', () => {
  const codes = [
    ...[...textOf('src').matchAll(/\bfinding\(\s*'([a-z-]+)'/g)].map(([, code]) => code),
    ...Object.keys(SEVERITY_OF)
      .filter((verdict) => verdict !== 'harmless')
      .map((verdict) => `schema-${verdict}`),
  ];
  const absentFrom = (text) => codes.filter((code) => !new RegExp(`['\`(]${code}\\\\?['\`)]`).test(text));
  expect(codes.length).toBeGreaterThan(50);
  expect(absentFrom(readFileSync('docs/findings.md', 'utf8'))).toEqual([]);
  expect(absentFrom(textOf('test/postgres'))).toEqual([]);
});
