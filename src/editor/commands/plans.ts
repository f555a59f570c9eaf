import * as vscode from 'vscode';
import { LensError } from '../../core/error';
import { answered } from '../feedback';
import type { Command } from '../services';

export const planCommands: Record<string, Command> = {
  apply: ({ plans }, target) =>
    plans.applyShown(target instanceof vscode.Uri ? target : vscode.window.activeTextEditor?.document.uri),
  async savePlan(_services, target) {
    const document =
      target instanceof vscode.Uri
        ? await vscode.workspace.openTextDocument(target)
        : vscode.window.activeTextEditor?.document;
    if (!document) throw new LensError('input', 'There is no plan to save; open one first.');
    const [folder] = vscode.workspace.workspaceFolders ?? [];
    const defaultUri = folder && vscode.Uri.joinPath(folder.uri, document.uri.path.split('/').at(-1) ?? '');
    const file = await answered(vscode.window.showSaveDialog({ defaultUri, filters: { SQL: ['sql'] } }));
    await vscode.workspace.fs.writeFile(file, Buffer.from(document.getText()));
  },
};
