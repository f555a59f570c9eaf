import { chmodSync, copyFileSync } from 'node:fs';
import { build, type BuildOptions, type Plugin } from 'esbuild';
import { copyEmbeddedServer } from './embeddedServer';

/** The SQL parser is large and seldom needed, so it is a file of its own that loads on first use. */
const separateParser: Plugin = {
  name: 'separate-parser',
  setup: (bundler) =>
    bundler.onResolve({ filter: /^libpg-query$/ }, () => ({ path: './sql-parser.js', external: true })),
};

const node: BuildOptions = {
  bundle: true,
  minify: true,
  platform: 'node',
  target: 'node20',
  external: ['vscode', 'pg-native'],
  supported: { 'dynamic-import': false },
  // pg probes `navigator`, which VS Code logs as an error and which makes Node 20 load its fetch library.
  define: { navigator: '{"userAgent":"node"}' },
  logLevel: 'warning',
};

async function main(): Promise<void> {
  await Promise.all([
    build({ ...node, entryPoints: ['src/extension.ts'], outfile: 'dist/extension.js', plugins: [separateParser] }),
    build({
      ...node,
      entryPoints: ['src/cli/main.ts'],
      outfile: 'dist/cli.js',
      banner: { js: '#!/usr/bin/env node' },
      plugins: [separateParser],
    }),
    build({ ...node, entryPoints: ['node_modules/libpg-query/wasm/index.cjs'], outfile: 'dist/sql-parser.js' }),
    build({
      ...node,
      entryPoints: ['src/embedded/main.ts'],
      outfile: 'dist/pglite/server.js',
      supported: {},
      // PGlite finds its files beside its own module.
      banner: { js: "const moduleUrl = require('node:url').pathToFileURL(__filename).href;" },
      define: { ...node.define, 'import.meta.url': 'moduleUrl' },
    }),
    copyEmbeddedServer('dist/pglite'),
    build({
      bundle: true,
      minify: true,
      target: 'es2022',
      entryPoints: ['ts', 'css'].flatMap((ending) => [
        { in: `webview/main.${ending}`, out: 'webview' },
        { in: `webview/map/main.${ending}`, out: 'map' },
      ]),
      outdir: 'dist',
      logLevel: 'warning',
    }),
  ]);
  copyFileSync('node_modules/libpg-query/wasm/libpg-query.wasm', 'dist/libpg-query.wasm');
  chmodSync('dist/cli.js', 0o755);
}

void main();
