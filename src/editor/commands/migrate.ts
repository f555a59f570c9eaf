import * as vscode from 'vscode';
import { LensError, required } from '../../core/error';
import { isNeverUp, toMigrationFile } from '../../engine/migrations/files';
import { migrating } from '../../engine/workflows/migrate/run';
import { answered, requireTrust } from '../feedback';
import type { Command } from '../services';
import { migrationSettings } from '../settings';
import type { Target } from '../targets';

const TITLE = 'Plan Migration';

export async function askSqlFile(title: string): Promise<vscode.Uri> {
  const [uri] = await answered(vscode.window.showOpenDialog({ title, filters: { SQL: ['sql'] } }));
  return required(uri, 'a file');
}

export const migrateCommands: Record<string, Command> = {
  async migrate({ targets, migrations, plans, feedback }, given) {
    requireTrust('Migration files cannot be run');
    const target: Target = given instanceof vscode.Uri ? { file: given.fsPath } : given;
    const active = vscode.window.activeTextEditor?.document.uri;
    const isSql = active?.scheme === 'file' && /\.sql$/i.test(active.path);
    const uri =
      target.file === undefined
        ? isSql
          ? active
          : await askSqlFile(`${TITLE}: the file`)
        : vscode.Uri.file(target.file);
    const document = await vscode.workspace.openTextDocument(uri);
    if (isNeverUp(uri.fsPath))
      throw new LensError('input', 'This file takes a migration back; open the one that goes up.');

    const { name = '' } = await targets.publisher(TITLE, { connection: migrationSettings(uri).publisher, ...target });
    const team = await migrations.teamOf(name);
    if (!team.subscribers.length)
      throw new LensError('input', `No connection subscribes to ${name}; add its subscribers first.`);
    // The confirmation names all that the file drops.
    const request = {
      ...team,
      files: [toMigrationFile(uri.fsPath, document.getText())],
      drop: true,
      onlyAsPlanned: true,
    };
    await plans.propose({
      prepared: await plans.prepare(migrating(request)),
      report({ plan, result: { problems } }) {
        migrations.outdate();
        const next = plan.isRecovery ? ['Plan the file again to run what is left of it.'] : [];
        feedback.tell([plan.done, ...problems, ...next].join(' '), { warn: problems.length > 0 });
      },
    });
  },
};
