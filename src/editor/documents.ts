import * as vscode from 'vscode';
import { oneLine } from '../core/text';
import { Owner } from './owner';

export const SCHEME = 'replica-lens';

/** A whole text, or lines that must each stay one line. */
type Content = string | readonly string[];

const uriOf = (path: readonly string[]): vscode.Uri =>
  vscode.Uri.from({ scheme: SCHEME, path: `/${path.map((part) => oneLine(part).replace(/[/\\]/g, '_')).join('/')}` });

/** Read-only documents that live in memory. */
export class Documents extends Owner implements vscode.TextDocumentContentProvider {
  private readonly texts = new Map<string, string>();
  private readonly changes = this.own(new vscode.EventEmitter<vscode.Uri>());
  readonly onDidChange = this.changes.event;

  constructor() {
    super();
    this.own(vscode.workspace.registerTextDocumentContentProvider(SCHEME, this));
    this.own(
      vscode.workspace.onDidCloseTextDocument(({ uri }) => {
        // Changing a document's language closes and reopens it.
        setTimeout(
          () =>
            vscode.workspace.textDocuments.some((open) => open.uri.toString() === uri.toString()) ||
            this.texts.delete(uri.toString()),
        );
      }),
    );
  }

  provideTextDocumentContent(uri: vscode.Uri): string {
    return this.texts.get(uri.toString()) ?? '-- This is no longer available; run the command again.';
  }

  /** Stores a text under a path, and resolves once a document that is open there shows it. */
  async put(path: readonly string[], content: Content): Promise<vscode.Uri> {
    const uri = uriOf(path);
    const text = typeof content === 'string' ? content : `${content.map(oneLine).join('\n')}\n`;
    const open = vscode.workspace.textDocuments.find((document) => document.uri.toString() === uri.toString());
    const before = this.texts.get(uri.toString());
    this.texts.set(uri.toString(), text);
    if (!open || before === text) return uri;
    await new Promise<void>((resolve) => {
      const done = (): void => {
        clearTimeout(giveUp);
        listener.dispose();
        resolve();
      };
      const giveUp = setTimeout(done, 2000);
      const listener = vscode.workspace.onDidChangeTextDocument(({ document }) => document === open && done());
      this.changes.fire(uri);
    });
    return uri;
  }

  isOpen(path: readonly string[]): boolean {
    return this.texts.has(uriOf(path).toString());
  }

  async show(path: readonly string[], content: Content): Promise<vscode.Uri> {
    const uri = await this.put(path, content);
    await vscode.window.showTextDocument(uri, { preview: false });
    return uri;
  }
}
