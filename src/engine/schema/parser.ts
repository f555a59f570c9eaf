import type { ParseResult } from 'libpg-query';

/** PostgreSQL's own parser, compiled to WebAssembly. It is loaded on first use. */
export async function loadParser(): Promise<(sql: string) => ParseResult> {
  const { loadModule, parseSync } = await import('libpg-query');
  await loadModule();
  return parseSync;
}
