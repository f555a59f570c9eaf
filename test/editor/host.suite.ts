// Runs inside the extension host, under mocha.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import Mocha from 'mocha';
import * as vscode from 'vscode';

const { HOST_RESULT, HOST_SUBSCRIPTION, HOST_DIES } = process.env;
const target = { connection: 'replica', subscription: HOST_SUBSCRIPTION };
const command = (name, argument = target) => vscode.commands.executeCommand(`replicaLens.${name}`, argument);
const shown = (ending) => vscode.workspace.textDocuments.find(({ uri }) => uri.path.endsWith(ending));

const TESTS = {
  async 'the manifest and the code have the same commands'() {
    const extension = vscode.extensions.getExtension('replica-lens.replica-lens');
    await extension.activate();
    if (HOST_DIES) process.kill(process.pid, 'SIGKILL');
    const { commands, menus, views } = extension.packageJSON.contributes;
    const declared = commands.map((each) => each.command).sort();
    const ofViews = (id) => views.replicaLens.some((view) => id.startsWith(`${view.id}.`));
    assert.deepEqual(
      (await vscode.commands.getCommands()).filter((id) => id.startsWith('replicaLens.') && !ofViews(id)).sort(),
      declared,
    );
    assert.deepEqual(
      Object.values(menus)
        .flat()
        .filter((item) => !declared.includes(item.command)),
      [],
    );
  },

  async 'Diff Schemas opens the diff editor on a table'() {
    await command('diffSchemas', { ...target, table: 't' });
    const { input } = vscode.window.tabGroups.activeTabGroup.activeTab;
    assert.ok(input instanceof vscode.TabInputTextDiff);
    const [own, wanted] = await Promise.all(
      [input.original, input.modified].map((uri) => vscode.workspace.openTextDocument(uri)),
    );
    assert.deepEqual(
      [own, wanted].map((document) => [document.languageId, document.getText().includes('added text')]),
      [
        ['sql', false],
        ['sql', true],
      ],
    );
  },

  async 'Generate DDL on a publication gives both scripts'() {
    await command('generateDdl', { connection: 'source', publication: 'p', subscriber: 'replica' });
    assert.match(shown('pre-data.sql').getText(), /ADD COLUMN added text/);
    assert.match(shown('post-data.sql').getText(), /CREATE INDEX CONCURRENTLY/);
  },

  async 'Show Pending Transactions lists the rows'() {
    await command('showPending');
    assert.match(shown('pending.report').getText(), /INSERT public.t \(id = '1', added = 'x'\)/);
    assert.equal(shown('pending.report').languageId, 'replica-lens-report');
  },

  async 'Verify on a publication goes through every subscriber'() {
    await command('verify', { connection: 'source', publication: 'p' });
    assert.match(
      shown('verification.report').getText(),
      /on replica[^]*not verified: .*disabled[^]*on second[^]*public.t: equal, 1 row/,
    );
  },
};

export async function run() {
  const mocha = new Mocha({ timeout: 90_000, failZero: true });
  for (const [name, body] of Object.entries(TESTS)) mocha.suite.addTest(new Mocha.Test(name, body));
  const failures = [];
  await new Promise((resolve) =>
    mocha.run(resolve).on('fail', (test, error) => failures.push(`${test.title}: ${error.message}`)),
  );
  // A host that dies is reported as a success, so the outcome is written down as the very last act.
  writeFileSync(HOST_RESULT, JSON.stringify({ ran: Object.keys(TESTS).length, failures }));
  if (failures.length) throw new Error(failures.join('\n'));
}
