// A layer may import only those below it.
const layers = [
  'src/(editor/|cli/|extension|embedded/)',
  'src/debug/',
  'src/engine/monitor/',
  'src/engine/workflows/',
  'src/engine/migrations/',
  'src/engine/(diagnose|stuck|stepping|resync|sequences|verify)/',
  'src/engine/(schema|model|pgoutput)/',
  'src/engine/subscription/',
  'src/engine/plan/',
  'src/engine/topology/',
  'src/engine/catalog/',
  'src/engine/connection/',
  'src/protocol/',
  'src/core/',
];

const forbid = (name, from, to) => ({ name, severity: 'error', from, to });

module.exports = {
  forbidden: [
    ...layers
      .slice(1)
      .map((layer, i) =>
        forbid('imports-point-down', { path: `^${layer}` }, { path: layers.slice(0, i + 1).map((path) => `^${path}`) }),
      ),
    forbid('no-cycles', {}, { circular: true }),
    forbid('vscode-only-in-editor', { pathNot: '^src/(editor/|extension)' }, { path: '^vscode$|@types/vscode' }),
    forbid('pg-only-in-connection', { pathNot: '^src/engine/connection/' }, { path: 'node_modules/(@types/)?pg(/|-)' }),
    forbid('cli-without-editor', { path: '^src/cli/' }, { path: '^src/editor/' }),
    forbid('core-is-pure', { path: '^(src/(core|protocol)|webview)/' }, { dependencyTypes: ['core'] }),
    forbid('webview-imports', { path: '^webview/' }, { path: '^src/', pathNot: '^src/(core|protocol)/' }),
    forbid('toolkit-in-one-file', { pathNot: '^webview/toolkit.ts$' }, { path: 'webview-ui-toolkit' }),
  ],
  options: { doNotFollow: { path: 'node_modules' }, tsPreCompilationDeps: true },
};
