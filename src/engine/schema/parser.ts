import type { ParseResult } from 'libpg-query';

export type Parser = (sql: string) => ParseResult;

/** PostgreSQL's own parser, compiled to WebAssembly. It is loaded on first use. */
export async function loadParser(): Promise<Parser> {
  const { loadModule, parseSync } = await import('libpg-query');
  await loadModule();
  return parseSync;
}
