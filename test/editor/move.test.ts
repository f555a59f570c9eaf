import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { startCodeServer } from '../../scripts/tools/editor';
import { startApplication } from '../support/application';
import { dumpDifferences } from '../support/dump';
import { startPgBouncer } from '../support/pgbouncer';
import { openSession, startWriter } from '../support/replica';
import { clientTool, Database, PASSWORD, startCluster, until } from '../support/servers';
import { Replica } from '../support/subscribe';
import { openBrowser, Workbench } from '../support/workbench';

const directory = mkdtempSync(join(tmpdir(), 'replica-lens-editor-'));
const HOSTILE = '"$(zap) <b>名</b> [x](y)"';
const SCHEMA = `CREATE TABLE customers (id serial PRIMARY KEY, name text NOT NULL);
  CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int REFERENCES customers); CREATE INDEX ON orders (customer);
  ${Array.from({ length: 29 }, (_, i) => `CREATE TABLE archive_${i + 1} (id int PRIMARY KEY)`).join(';')};
  CREATE TABLE ${HOSTILE} (id int PRIMARY KEY)`;
let clusters, editor, browser, page, ui: Workbench, old, fresh, app, stopWrites, pooler;

beforeAll(async () => {
  clusters = await Promise.all(
    [14, 18].map((version) => startCluster(version, { max_sync_workers_per_subscription: 8 })),
  );
  old = await Database.create(clusters[0], `${SCHEMA}; INSERT INTO customers (name) VALUES ('first')`);
  fresh = await Database.create(clusters[1]);
  const wanted = await Database.create(clusters[0], `${SCHEMA}; ALTER TABLE orders ADD note text`);
  const services = Object.entries({ old, new: fresh, wanted }).map(
    ([name, database]) =>
      `[${name}]\nhost=127.0.0.1\nport=${database.cluster.port}\ndbname=${database.name}\nuser=postgres\npassword=${PASSWORD}\n`,
  );
  writeFileSync(join(directory, 'services'), services.join(''));
  const write = (pool) => pool.query('INSERT INTO orders (customer) VALUES (1)');
  app = startApplication([old.uri, fresh.uri], write, { clients: 1, pause: 100, within: directory });
  stopWrites = app.stop;
  const settings = {
    'replicaLens.refreshSeconds': 1,
    'replicaLens.cutover.onSwitch': app.onSwitch[1],
    'files.simpleDialog.enable': true,
  };
  editor = await startCodeServer(directory, {
    settings,
    trust: true,
    env: { PGSERVICEFILE: join(directory, 'services') },
  });
  writeFileSync(
    join(directory, 'user', 'User', 'keybindings.json'),
    '[{ "key": "ctrl+alt+d", "command": "replicaLens.disable" }]',
  );
  const folder = join(directory, 'workspace', 'migrations');
  mkdirSync(folder);
  writeFileSync(join(folder, '1_start.sql'), SCHEMA);
  writeFileSync(
    join(folder, '2_visits.sql'),
    'CREATE TABLE visits (at timestamptz);\nALTER TABLE customers RENAME name TO title;\n',
  );
  ({ browser, page } = await openBrowser({ width: 1400, height: 1100 }));
  ui = new Workbench(page);
  await ui.open(editor.url, 520);
});

afterEach(({ task }) => ui.afterTest(task));

afterAll(async () => {
  await browser?.close();
  await stopWrites?.();
  await pooler?.stop();
  await Promise.all([editor?.stop(), ...(clusters ?? []).map((cluster) => cluster.remove())]);
  rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
});

const statusBar = (text) => page.locator('.statusbar-item', { hasText: `Replication: ${text}` }).waitFor();
const storedSettings = () =>
  ['User', 'Machine'].map((folder) => readFileSync(join(directory, 'user', folder, 'settings.json'), 'utf8')).join();
const applyShownPlan = () => page.locator('.editor-actions a[aria-label^="Apply Plan"]').click();
const subscription = (state) => ui.row('all_tables_to_new', state);

describe.sequential('moving a database from 14 to 18', () => {
  test('an untrusted workspace cannot add a connection; a trusted one imports the service file', async () => {
    await page.locator('.welcome-view', { hasText: 'cannot be added in Restricted Mode' }).waitFor();
    await page.keyboard.press('F1');
    await ui.input.fill('>Replica Lens: ');
    await page.locator('.quick-input-widget .monaco-list-row', { hasText: 'Replica Lens: Show Log' }).waitFor();
    expect(await page.locator('.quick-input-list').innerText()).not.toMatch(/Add Connection|Import|Resync/);
    await page.keyboard.press('Escape');
    await page.locator('.welcome-view').getByRole('button', { name: 'Manage Workspace Trust' }).click();
    await page
      .locator('.workspace-trust-editor')
      .getByRole('button', { name: /^Trust/ })
      .first()
      .click();
    await page.locator('.welcome-view', { hasText: 'Add Connection' }).waitFor();
    await page.keyboard.press('Escape');
    await ui.command('Import from pg_service.conf...');
    await page.locator('.quick-input-widget').getByRole('button', { name: 'OK' }).click();
    for (const [name, version] of [
      ['old', 14],
      ['new', 18],
      ['wanted', 14],
    ])
      await ui.row(name, `PostgreSQL ${version}`).waitFor();
  });

  test('sets up the replica from a plan that can be saved as a script', async () => {
    await ui.tidy();
    await ui.menu(ui.row('new'), 'Set Up Replica...');
    await ui.pick('which has no tables: the publisher', 'old');
    await ui.pick('what to replicate', 'All tables');
    await ui.accept('A name for the new publication');
    await ui.accept('A name for the subscription');
    await ui.accept('as new reaches it');
    await ui.type("That role's password", '');
    await ui.editorText('The preflight passed');
    await applyShownPlan();
    await ui.confirm('Set Up');
    await ui.toast('no password supplied').waitFor();
    await ui.accept('as new reaches it');
    await ui.type("That role's password", PASSWORD);
    await ui.toast('Set up replica all_tables_to_new').waitFor({ state: 'detached' });
    await ui.editorText('The preflight passed for 32 tables');
    await ui.screenshot('setup plan');
    await ui.command('Save Plan as Script...');
    await page.locator('.quick-input-widget').getByRole('button', { name: 'OK' }).click();
    const saved = join(directory, 'workspace', 'Set up replica all_tables_to_new.sql');
    const script = await until('the script is saved', () => existsSync(saved) && readFileSync(saved, 'utf8'));
    expect([script.includes('CREATE SUBSCRIPTION'), script.includes(PASSWORD)]).toEqual([true, false]);
    await applyShownPlan();
    // The slot cannot be made until this transaction ends.
    const holder = await openSession(old, 'BEGIN; SELECT txid_current()');
    await ui.confirm('Set Up');
    await ui.row('Set-up is running').waitFor();
    expect(await ui.editorText('running  Create the slot')).toMatch(/done[^]*running[^]*to do[^]*Afterwards/);
    await ui.screenshot('setup running');
    await holder.end();
    await ui.toast('32 of 32 tables verified equal').waitFor({ timeout: 120_000 });
    await statusBar('streaming');
  });

  test('finds a table among many, and shows and syncs the sequences', async () => {
    await ui.tidy();
    await ui.command('Find in Replication...');
    await page.locator('.quick-input-title', { hasText: 'Find in Replication' }).waitFor();
    await ui.input.fill('zap');
    const hit = page.locator('.quick-input-widget .monaco-list-row', { hasText: '<b>名</b>' }).first();
    expect([(await hit.innerText()).replaceAll('\u200b', ''), await hit.locator('.codicon-zap, b').count()]).toEqual([
      expect.stringContaining(HOSTILE),
      0,
    ]);
    await ui.pick('Find in Replication', 'new › all_tables_to_new');
    await page.locator('.part.sidebar .monaco-list-row.selected', { hasText: `public.${HOSTILE}` }).waitFor();
    await page.keyboard.press('ArrowLeft');
    await page.keyboard.press('ArrowLeft');
    await old.sql("SELECT setval('customers_id_seq', 500)");
    await ui.command('Refresh');
    await ui.row('Sequences', 'at publisher LSN').click();
    await ui.row('public.customers_id_seq', 'behind by 499').waitFor();
    await ui.inline(ui.row('Sequences'), 'Sync Sequences');
    await ui.confirm('Sync');
    await ui.row('public.customers_id_seq', 'in step').waitFor();
  });

  test('a finding shows on its node, the badge and the status bar, and has a fix', async () => {
    await old.sql('ALTER TABLE archive_3 REPLICA IDENTITY NOTHING');
    await ui.command('Refresh');
    await statusBar('1 problem');
    await ui.row('With problems', '1 table').waitFor();
    await page
      .locator('.activitybar .action-item:has(a[aria-label^="Replica Lens"]) .badge-content', { hasText: '1' })
      .waitFor();
    await ui.row('public.archive_3', /^\S*no replica identity; ready/).waitFor();
    await ui.screenshot('finding');
    await ui.inline(ui.row('archive_3: no replica identity'), 'Fix Finding...');
    await ui.confirm('Apply');
    await statusBar('streaming');
    expect(await old.sql("SELECT relreplident FROM pg_class WHERE relname = 'archive_3'")).toBe('d');
  });

  test('rolls a new column out in stages', async () => {
    await ui.tidy();
    await ui.command('Plan Schema Rollout...');
    await ui.pick('the database that has the wanted schema', 'wanted');
    for (const [left, stage] of [
      [2, 'Let the subscribers take old and new rows'],
      [1, 'Add what is new to the publisher'],
    ]) {
      await ui.editorText(`Stage 1 of ${left}: ${stage}`);
      await ui.screenshot(`rollout ${left}`);
      await applyShownPlan();
      await ui.confirm('Run Stage');
    }
    await ui.toast('The rollout is finished').waitFor();
  });

  test('warns in a migration file, mends it, and runs it on both sides', async () => {
    await ui.tidy();
    await ui.palette('View: Show Explorer');
    await ui.row('migrations').waitFor();
    await ui.row('Set up replica all_tables_to_new.sql').waitFor();
    if ((await ui.row('migrations').getAttribute('aria-expanded')) !== 'true') await ui.row('migrations').click();
    await ui.row('2_visits.sql').click();
    await ui.editorText('CREATE TABLE visits');
    await ui.showView();
    await ui.palette('Problems: Focus on Problems View');
    const problem = (code) => page.locator('.markers-panel .monaco-list-row', { hasText: code });
    await problem('renamed-column').waitFor();
    await problem('no-replica-identity').click();
    await ui.palette('View: Focus Active Editor Group');
    await ui.palette('Quick Fix...');
    await page.locator('.action-widget', { hasText: 'Set REPLICA IDENTITY FULL' }).waitFor();
    await ui.screenshot('migration');
    await page.keyboard.press('Enter');
    await ui.editorText('ALTER TABLE public.visits REPLICA IDENTITY FULL;');
    await ui.palette('File: Save');
    await problem('no-replica-identity').waitFor({ state: 'detached' });
    await problem('new-table').waitFor();

    await page.locator('.codelens-decoration a', { hasText: 'Plan for the publisher' }).click();
    await ui.editorText('Run 2_visits.sql on the publisher');
    await ui.screenshot('migration plan');
    await applyShownPlan();
    await ui.confirm('Migrate');
    await ui.toast('Migrated the publisher and 1 subscriber').waitFor();
    await old.sql("INSERT INTO visits VALUES ('2030-01-01'); UPDATE customers SET title = 'renamed'");
    await until('both arrive', async () => (await fresh.query('SELECT title FROM customers, visits')) === 'renamed');
    await ui.palette('View: Toggle Panel Visibility');
  });

  test('a pooled connection with a password command is asked once for its direct address', async () => {
    pooler = await startPgBouncer(fresh);
    const address = (port) => `host=127.0.0.1 port=${port} dbname=${fresh.name} user=postgres`;
    await ui.tidy();
    await ui.inline(ui.row('new'), 'Edit Connection...');
    await ui.pick('Edit new', 'from a command');
    await ui.type('A command that prints', `echo ${PASSWORD}`);
    await until('it is saved', () => storedSettings().includes('passwordCommand'));
    await ui.inline(ui.row('new'), 'Edit Connection...');
    await ui.pick('Edit new', 'Change the address');
    await ui.type('Paste a URI', address(pooler.port));
    await until('it is saved', () => storedSettings().includes(`port=${pooler.port}`));
    await ui.menu(subscription('streaming'), 'Verify Rows');
    await ui.confirm('Give Direct Address');
    await ui.type('Paste a URI', address(fresh.cluster.port));
    await ui.toast('The rows are equal').waitFor();
  });

  test('a hidden tree polls nothing', async () => {
    const sessions = () => old.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'replica-lens'");
    expect(await sessions()).not.toBe('0');
    await ui.palette('View: Show Explorer');
    await until('its connections are closed', async () => (await sessions()) === '0');
    await ui.showView();
  });

  test('cuts over while the application writes, with a way back, and shows the old primary as blocked', async () => {
    await ui.tidy();
    await old.sql(
      "CREATE FUNCTION forgotten() RETURNS int LANGUAGE sql AS 'SELECT 1'; SELECT lo_from_bytea(50001, 'scan')",
    );
    await ui.menu(subscription('streaming'), 'Cut Over...');
    await ui.pick('how the writes stop', 'Block them');
    await ui.pick('what becomes of the subscription', 'Reverse it');
    await ui.accept('as old reaches it');
    await ui.type("That role's password", PASSWORD);
    await page.locator('.monaco-dialog-box', { hasText: 'function public.forgotten()' }).waitFor();
    await ui.screenshot('left behind');
    await ui.confirm('Leave It Behind');
    await page.locator('.monaco-dialog-box', { hasText: 'expected to stop for about' }).waitFor();
    await ui.screenshot('cutover confirmation');
    await ui.confirm('Cut Over');
    await ui.toast('point the application at the subscriber').waitFor();
    await ui.row('all_tables_to_new_reverse', 'streaming, from new').waitFor();
    await ui.row('old', 'writes blocked').waitFor();
    expect(await ui.editorText('Next: the application writes to new')).not.toMatch(/to do|running/);
    await ui.screenshot('cutover done');
    await app.writes();
    expect([(await app.stop()).errors, app.switches(), await fresh.sql('SELECT length(lo_get(50001))')]).toEqual([
      [],
      1,
      '4',
    ]);
    await fresh.sql(
      "INSERT INTO customers (title) VALUES ('second'); INSERT INTO orders (customer, note) VALUES (501, 'new')",
    );
    expect(await new Replica(fresh, old, 'all_tables_to_new_reverse').differing('customers', 'orders')).toEqual([]);
  });

  test('unblocks the old primary, which leaves nothing of ours there', async () => {
    await ui.tidy();
    await ui.inline(ui.row('Moved: writes are blocked'), 'Unblock Writes...');
    await ui.confirm('Unblock');
    await ui.toast('takes writes').waitFor();
    await old.sql('DROP FUNCTION forgotten');
    const tool = clientTool(clusters[1], 'pg_dump');
    expect(dumpDifferences(await fresh.dump(undefined, tool), await old.dump(undefined, tool))).toEqual([]);
  });

  test('cuts back once the writes stop, and drops nothing when it is run again', async () => {
    await ui.tidy();
    stopWrites = startWriter(fresh, 'INSERT INTO orders (customer) VALUES (1)', 100);
    await ui.menu(ui.row('all_tables_to_new_reverse', 'streaming'), 'Cut Over...');
    await ui.pick('how the writes stop', 'I stop the application');
    await ui.pick('what becomes of the subscription', 'Disable it');
    await ui.editorText('still takes writes to public.orders');
    await ui.screenshot('checklist');
    await stopWrites();
    await ui.confirm('Cut Over');
    await ui.row('Cut over', 'No change arrives').waitFor();
    expect(await old.checksum('orders')).toBe(await fresh.checksum('orders'));

    await ui.tidy();
    await ui.command('Cut Over...');
    await ui.pick('what becomes of the subscription', 'Keep it disabled');
    await ui.confirm('Cut Over');
    await ui.toast('The subscription is disabled').waitFor();
    await old.sql('ALTER SUBSCRIPTION all_tables_to_new_reverse ENABLE');
  });

  test('once trust is withdrawn, a command that is called all the same changes no server', async () => {
    await ui.tidy();
    await ui.palette('Workspaces: Manage Workspace Trust');
    // A remote folder has no "Don't Trust" button; it is taken off the list of trusted folders.
    await ui.screenshot('trust');
    await ui.inline(page.locator('.workspace-trust-editor .monaco-list-row').first(), 'Delete Path');
    await page.locator('.statusbar-item', { hasText: 'Restricted Mode' }).waitFor();
    await until('the key is refused', async () => {
      await page.keyboard.press('Control+Alt+d');
      return ui
        .toast('cannot be changed in an untrusted workspace')
        .waitFor({ timeout: 5000 })
        .then(
          () => true,
          () => false,
        );
    });
    expect(await old.sql('SELECT subenabled FROM pg_subscription')).toBe('t');
  });
});
