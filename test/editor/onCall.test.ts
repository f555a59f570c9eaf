import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startCodeServer } from '../../scripts/tools/editor';
import { PASSWORD, startPair, until } from '../support/servers';
import { standbyOf } from '../support/standby';
import { cli, Replica } from '../support/subscribe';
import { openBrowser, Workbench } from '../support/workbench';

const directory = mkdtempSync(join(tmpdir(), 'replica-lens-editor-'));
const folder = join(directory, 'workspace');
let clusters, editor, browser, page, ui: Workbench, replica, standby;

beforeAll(async () => {
  clusters = await startPair({ max_slot_wal_keep_size: '10GB' });
  replica = await Replica.create(clusters[0], clusters[1], {
    schema: 'CREATE TABLE orders (id int PRIMARY KEY, customer text)',
    rows: "INSERT INTO orders SELECT n, 'customer ' || n FROM generate_series(1, 50) n",
  });
  await replica.pub.query("SELECT pg_create_logical_replication_slot('audit_feed', 'pgoutput')");
  standby = await standbyOf(replica.pub, { further: async (starting) => clusters[clusters.push(await starting) - 1] });
  const databases = { shop: replica.pub, replica: replica.sub, standby };
  editor = await startCodeServer(directory, {
    settings: {
      'replicaLens.refreshSeconds': 1,
      'replicaLens.connections': Object.entries(databases).map(([name, { uri }]) => ({ name, connection: uri })),
    },
    env: { HOME: directory },
  });
  ({ browser, page } = await openBrowser());
  ui = new Workbench(page);
  await ui.open(editor.url);
});

afterAll(async () => {
  await browser?.close();
  await Promise.all([editor?.stop(), ...(clusters ?? []).map((cluster) => cluster.remove())]);
  rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
});

describe.sequential('a night on call', () => {
  let xid;

  test("another consumer's slot shows its figures, and which transaction deleted a row", async () => {
    await replica.succeeds('pause', '--yes');
    await replica.pub.query("UPDATE orders SET customer = 'renamed' WHERE id = 42");
    xid = await replica.pub.query('DELETE FROM orders WHERE id > 40; SELECT txid_current()');
    await ui.row('audit_feed').click();
    await ui.row('No consumer').waitFor();
    await ui.row('Lag', /\d s/).waitFor();
    await ui.inline(ui.row('audit_feed'), 'Search Pending Transactions...');
    await page.locator('.quick-input-widget').getByRole('button', { name: 'OK' }).click();
    await ui.type('Text in any value', 'id=43');
    expect(await ui.editorText("DELETE public.orders (id = '43')")).toMatch(
      new RegExp(`1 matching transaction[^]* ${xid} `),
    );
    await ui.screenshot('slot and search');
  });

  test('an acknowledged finding stays in the tree, and passes on the command line', async () => {
    await ui.menu(ui.row('audit_feed: no reader seen'), 'Acknowledge Finding...');
    await ui.type('Why can slot-orphan', 'The auditors start on Monday');
    await ui.accept('Until when?');
    await ui.row('audit_feed: no reader seen', 'The auditors start on Monday').waitFor();
    await page.locator('.statusbar-item', { hasText: 'Replication: 1 problem' }).first().waitFor();
    const { stdout } = await cli('check', '--json', ...replica.flags, '--config', join(folder, '.replica-lens.json'));
    expect(JSON.parse(stdout).findings.find(({ code }) => code === 'slot-orphan').acknowledged.reason).toContain(
      'Monday',
    );
  });

  test('the transaction is undone from the paused subscriber', async () => {
    await ui.command('Undo Transaction...');
    await ui.pick('which one?', xid);
    await ui.editorText(`Undo transaction ${xid}`);
    await ui.screenshot('undo');
    await ui.toast('Read the plan').getByRole('button', { name: 'Apply' }).click();
    await ui.confirm('Undo');
    await ui.toast('Undid transaction').waitFor();
    expect(await replica.pub.query('SELECT count(*), max(customer) FROM orders')).toBe('50|renamed');
    await replica.succeeds('resume', '--yes');
  });

  test('a failover is checked, and after the promotion the subscription is repointed', async () => {
    await ui.tidy();
    await ui.command('Check Failover');
    await ui.editorText('would not survive: slot audit_feed');
    await ui.screenshot('failover');
    await standby.cluster.promote();
    await replica.pub.query("INSERT INTO orders VALUES (99, 'lost')");
    await replica.caughtUp();
    await ui.tidy();
    await ui.command('Repoint Subscription...');
    await ui.pick('the new primary', 'standby');
    await ui.accept('The address of standby');
    await ui.type("That role's password", PASSWORD);
    await ui.editorText('The subscriber is ahead');
    await ui.screenshot('repoint');
    await ui.toast('Read the plan').getByRole('button', { name: 'Apply' }).click();
    expect(await ui.confirm('Repoint')).toContain('saved as CSV');
    const [path] = /\S+\.csv/.exec((await ui.editorText('The rows are verified')).replaceAll('\n', ''));
    expect(readFileSync(path, 'utf8')).toBe('id,customer\n99,lost\n');
    expect(await new Replica(standby, replica.sub, replica.name).differing('orders')).toEqual([]);
    await until('the tree follows', () => ui.row(replica.name, 'streaming, from standby').isVisible());
    await ui.row(`${replica.name}: left behind`).waitFor();
    await ui.screenshot('repointed');
  });
});
