import { randomBytes } from 'node:crypto';
import * as vscode from 'vscode';

/** Gives a webview the script and styles of this name, and nothing else to load. */
export function loadPage(
  webview: vscode.Webview,
  root: vscode.Uri,
  name: string,
  title: string,
  subject: object = {},
): void {
  const dist = vscode.Uri.joinPath(root, 'dist');
  const nonce = randomBytes(16).toString('base64');
  const asset = (ending: string): string =>
    webview.asWebviewUri(vscode.Uri.joinPath(dist, `${name}.${ending}`)).toString();
  webview.options = { enableScripts: true, localResourceRoots: [dist] };
  webview.html = `<!doctype html><html lang="en"><head><meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${webview.cspSource} 'nonce-${nonce}'; script-src 'nonce-${nonce}'">
    <meta property="csp-nonce" content="${nonce}"><meta name="viewport" content="width=device-width, initial-scale=1">
    <link rel="stylesheet" href="${asset('css')}"><title>${title}</title></head>
    <body data-subject="${encodeURIComponent(JSON.stringify(subject))}"><script nonce="${nonce}" src="${asset('js')}"></script></body></html>`;
}
