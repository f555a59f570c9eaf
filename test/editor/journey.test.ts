import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { openShop } from '../../scripts/demo/shop';
import { startCodeServer } from '../../scripts/tools/editor';
import { dumpDifferences } from '../support/dump';
import { Database, PASSWORD, startPair, until } from '../support/servers';
import { Replica } from '../support/subscribe';
import { openBrowser, Workbench } from '../support/workbench';

const directory = mkdtempSync(join(tmpdir(), 'replica-lens-editor-'));
let publisher, subscriber, stopWrites, editor, browser, page, ui: Workbench, pub, sub, sales, catalog;
const policyViolations = [];

beforeAll(async () => {
  [[publisher, subscriber], editor] = await Promise.all([
    startPair(),
    startCodeServer(directory, { settings: { 'replicaLens.refreshSeconds': 1 } }),
  ]);
  stopWrites = await openShop(publisher, subscriber);
  [pub, sub] = [new Database(publisher, 'shop'), new Database(subscriber, 'shop')];
  [sales, catalog] = [new Replica(pub, sub, 'sales_copy'), new Replica(pub, sub, 'catalog_copy')];
  ({ browser, page } = await openBrowser());
  page.on(
    'console',
    (message) =>
      /Content Security Policy/.test(message.text()) &&
      /webview/.test(message.location().url) &&
      policyViolations.push(message.text()),
  );
  ui = new Workbench(page);
  await ui.open(editor.url, 520);
});

afterEach(({ task }) => ui.afterTest(task));

afterAll(async () => {
  await browser?.close();
  await stopWrites?.();
  await Promise.all([editor?.stop(), publisher?.remove(), subscriber?.remove()]);
  rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
});

const orders = async () => Number(await sub.sql('SELECT count(*) FROM orders'));
const becomes = (what, probe, value) => until(`${what} is ${value}`, async () => (await probe()) === value);
const storedSettings = () =>
  ['User', 'Machine'].map((folder) => readFileSync(join(directory, 'user', folder, 'settings.json'), 'utf8')).join();

// One story: each test starts where the one before it ended.
describe.sequential('the packaged extension, on the demo shop', () => {
  test('adds the subscriber field by field, and is useful with that alone', async () => {
    await ui.screenshot('welcome');
    await page.locator('.welcome-view').getByRole('button', { name: 'Add Connection' }).click();
    await ui.type('Paste a URI', '');
    await ui.type('host name', '127.0.0.1');
    await ui.type('Its port', 'abc');
    await ui.type('The port must be a number', String(subscriber.port));
    await ui.type('The database', 'shop');
    await ui.type('The role', 'postgres');
    await ui.type('The password of postgres', 'wrong');
    await ui.type('rejected the password', PASSWORD);
    await ui.type('A name for this connection', 'replica');
    await ui.row('catalog_copy', 'streaming').waitFor();
    await ui.row('Publisher not in view').waitFor();
  });

  test('adds the publisher from a pasted psql command, pairs the two, and keeps passwords out of the settings', async () => {
    await ui.command('Add Connection...');
    await ui.type('Paste a URI', `psql "${pub.uri}"`);
    await ui.type('A name for this connection', 'shop');
    await ui.row('catalog_copy', 'from shop').waitFor();
    expect(storedSettings()).toContain(`port=${publisher.port}`);
    expect(storedSettings()).not.toContain(PASSWORD);
  });

  test('shows a crash-looping subscription as failing, with publications and slots', async () => {
    await ui.row('sales_copy', 'failing').waitFor();
    expect(await sub.sql("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")).toBe('t');
    await ui.row('public.orders', 'gets nothing; ready').waitFor();
    await ui.row('1 table not subscribed').waitFor();
    await page.locator('.part.sidebar .monaco-list-row', { hasText: /Lag \d.*1 worker, applied up to/ }).waitFor();
    await ui.row('catalog_copy', /active, retains/).waitFor();
    await ui.row('catalog', 'insert, update, delete, truncate').click();
    await ui.row('public.page_views', publisher.version >= 15 ? '(id, path, country) WHERE (id > 0)' : '').waitFor();
    await ui.menu(ui.row('sales_copy', 'failing'), 'Copy Name');
    await becomes('the clipboard', () => page.evaluate(() => navigator.clipboard.readText()), 'sales_copy');
  });

  test('diffs in one click, and lists the differences by verdict', async () => {
    await ui.inline(ui.row('sales_copy', 'failing'), 'Diff Schemas');
    await ui.editorText('currency character(3)', '.editor.modified .view-lines');
    expect(await ui.editorText('fax text', '.editor.original .view-lines')).not.toContain('currency');
    await ui.row('Stops apply now').waitFor();
    await ui.row('public.orders.currency', 'missing column').waitFor();
    await ui.screenshot('diff');
    await ui.inline(ui.row('public.orders_by_customer'), 'Ignore Difference');
    await ui.row('Ignored').click();
    expect(storedSettings()).toContain('index public.orders_by_customer');
    await ui.inline(ui.row('public.orders_by_customer'), 'Stop Ignoring');
    await ui.row('Ignored').waitFor({ state: 'detached' });
    for (const name of ['public.orders_by_customer', 'public.orders.fax'])
      await ui.row(name).getByRole('checkbox').click();
    await ui.command('Generate DDL for Ticked Differences');
    await ui.editorText('ADD COLUMN currency');
    await page.locator('.tab', { hasText: 'post-data.sql' }).click();
    expect(await ui.editorText('SET NOT NULL')).not.toContain('INDEX');
  });

  test('says why it is stuck, and shows the backlog on the timeline', async () => {
    await ui.inline(ui.row('Apply is failing'), 'Why Is It Stuck?');
    await ui.editorText('column currency');
    await ui.screenshot('stuck');
    await ui.tidy();
    await ui.inline(ui.row('sales_copy', 'failing'), 'Show Timeline');
    const { webview } = ui;
    await webview.getByText('blocks apply').waitFor();
    await webview.locator('.mark.schema').waitFor({ state: 'attached' });
    expect(await webview.locator('#line svg').getAttribute('aria-label')).toMatch(
      /Slot restart at .*Subscriber at .*Publisher at /,
    );
    await webview.locator('#lag polyline').waitFor({ state: 'attached' });
    await webview.getByRole('listbox').focus();
    await page.keyboard.press('ArrowDown');
    await webview.locator('#detail', { hasText: "currency = 'EUR'" }).waitFor();
    await ui.screenshot('timeline');
    await webview.locator('vscode-text-field input').fill('no such table');
    await webview.getByText('0 matches').waitFor();
    await webview.locator('vscode-text-field input').fill('');
    for (const [theme, kind] of [
      ['Light Modern', 'vscode-light'],
      ['Dark High Contrast', 'vscode-high-contrast'],
      ['Dark Modern', 'vscode-dark'],
    ]) {
      await ui.theme(theme, kind);
      await ui.screenshot(`timeline ${theme}`);
    }
    expect(policyViolations).toEqual([]);
    // Only the rows in view exist in the page, and the tree now shares the side bar.
    await page.setViewportSize({ width: 1400, height: 1400 });
  });

  test('generates DDL, and applies it after a confirmation', async () => {
    await ui.menu(ui.row('sales_copy', 'failing'), 'Disable Subscription');
    await ui.confirm('Disable');
    await ui.row('sales_copy', 'disabled').waitFor();
    await ui.tidy();
    await ui.menu(ui.row('sales_copy', 'disabled'), 'Generate DDL');
    await ui.pick('Include statements that destroy', 'Leave them out');
    expect(await ui.editorText('ADD COLUMN currency')).not.toContain('DROP COLUMN');
    await ui.screenshot('ddl');
    await page.locator('.editor-actions a[aria-label^="Apply Plan"]').click();
    expect(await ui.confirm('Apply')).toContain(`127.0.0.1:${subscriber.port}/shop`);
    await ui.editorText('CREATE INDEX CONCURRENTLY orders_by_customer');
    await ui.command('Apply Plan');
    await ui.confirm('Apply');
    await ui.toast('Applied the post-data script').waitFor();
    expect(
      await sub.sql(
        "SELECT attnotnull, to_regclass('orders_by_customer') FROM pg_attribute WHERE attrelid = 'orders'::regclass AND attname = 'currency'",
      ),
    ).toBe('t|orders_by_customer');
  });

  test('lists what is pending, steps, and runs to an LSN', async () => {
    await ui.tidy();
    await ui.menu(ui.row('sales_copy', 'disabled'), 'Show Pending Transactions');
    await ui.editorText('INSERT public.orders');
    await ui.screenshot('pending');
    expect(await orders()).toBe(0);
    await ui.command('Step');
    await ui.pick('Step', 'sales_copy');
    expect(await ui.confirm('Step')).toMatch(
      /source is the publisher, shop[^]*1 transaction, from LSN \S+ to \S+, to public.order/,
    );
    await ui.toast('Applied 1 transaction').waitFor();
    expect(await orders()).toBe(1);
    await ui.row('Paused by Replica Lens').waitFor();
    const { transactions } = await sales.json('pending');
    await ui.menu(ui.row('sales_copy', 'paused'), 'Run to LSN...');
    await ui.type('Applies every transaction', 'twelve');
    await ui.type('is not an LSN', transactions[2].endLsn.toLowerCase());
    await ui.confirm('Run');
    await ui.toast('Applied 3 transactions').waitFor();
    expect(await orders()).toBe(4);
  });

  test('debugs the catch-up with F10, a breakpoint and F5', async () => {
    await ui.tidy();
    await ui.menu(ui.row('sales_copy', 'paused'), 'Debug Catch-up');
    await ui.confirm('Attach');
    await ui.editorText('next to be applied');
    await ui.pausedOn('entry');
    await page.locator('.part.editor .codicon-debug-stackframe').first().waitFor();
    await page.keyboard.press('F10');
    await becomes('the number of orders', orders, 5);
    await ui.pausedOn('step');
    // Lines 1 and 2 are the heading, and line 3 was the fifth order.
    await page.locator('.part.editor .view-line', { hasText: 'next' }).first().click();
    await page.keyboard.press('Control+g');
    await ui.input.fill(':8');
    await page.keyboard.press('Enter');
    await page.keyboard.press('F9');
    await page.locator('.part.editor .codicon-debug-breakpoint').waitFor();
    await page.keyboard.press('F5');
    await becomes('the number of orders', orders, 9);
    await ui.pausedOn('breakpoint');

    await page.locator('.debug-variables .monaco-list-row', { hasText: 'INSERT public.orders' }).first().waitFor();
    await ui.screenshot('debugger');
    await page.keyboard.press('F5');
    await becomes('the number of orders', orders, 20);
    await ui.pausedOn('schema change');
    await page.locator('.repl .monaco-list-row', { hasText: 'public.orders loses fax' }).waitFor();
    await page.locator('.debug-toolbar a[aria-label^="Disconnect"]').click();
    await ui.confirm('Stay Paused');
    expect(await sales.property('subenabled')).toBe('f');
    await ui.palette('View: Toggle Panel Visibility');
    await ui.showView();
  });

  test('runs to a transaction from the timeline, then resumes', async () => {
    await ui.tidy();
    await ui.inline(ui.row('sales_copy', 'paused'), 'Show Timeline');
    await ui.webview.getByRole('option').nth(1).click();
    await ui.webview.getByRole('button', { name: 'Run to Here' }).click();
    await ui.confirm('Run');
    await ui.webview.getByRole('option').nth(1).getByText('applied').waitFor();
    expect(await orders()).toBe(22);
    await ui.webview.locator('#extent', { hasText: /\d left of \d/ }).waitFor();
    await ui.inline(ui.row('Paused by Replica Lens'), 'Resume');
    await ui.confirm('Resume');
    await ui.row('sales_copy', 'streaming').waitFor();
    expect(await sales.property("obj_description(oid, 'pg_subscription') IS NULL")).toBe('t');
  });

  test('drops the column by a catch-up plan', async () => {
    await ui.tidy();
    await ui.menu(ui.row('sales_copy', 'streaming'), 'Catch Up with DDL');
    await ui.pick('Include statements that destroy', 'Include them');
    await ui.toast('Read the plan').getByRole('button', { name: 'Apply' }).click();
    expect(await ui.confirm('Catch Up')).toContain('Destroys every value of column public.orders.fax');
    await ui.toast('has caught up').waitFor();
    await page.locator('.part.sidebar .message', { hasText: 'No differences' }).waitFor();
    const args = ['-s', '-t', 'orders'];
    expect(dumpDifferences(await sub.dump(args), await pub.dump(args))).toEqual([]);
  });

  test('refreshes the publication, verifies and repairs', async () => {
    await ui.tidy();
    await ui.inline(ui.row('1 table not subscribed'), 'Refresh Publication');
    await ui.confirm('Refresh');
    await ui.row('public.reviews', 'ready').waitFor();
    await ui.menu(ui.row('public.customers', 'ready'), 'Verify Rows');
    expect(await ui.editorText('1 missing, 1 extra, 1 changed')).toMatch(
      /'customer7@example.com'\s+'stale@example.com'/,
    );
    await ui.screenshot('verify');
    await ui.row('customers: rows differ').waitFor();
    await ui.toast('3 rows differ in 1 table').getByRole('button', { name: 'Repair' }).click();
    await ui.toast('Read the plan').getByRole('button', { name: 'Apply' }).click();
    expect(await ui.confirm('Repair')).toMatch(
      /the publisher, shop[^]*public.customers will have the publisher's rows as of LSN \w+\/\w+/,
    );
    await ui.toast('inserted 1, updated 1, deleted 1').waitFor();
    expect(await catalog.differing('customers')).toEqual([]);
    await ui.row('customers: rows differ').waitFor({ state: 'detached' });
  });

  test('resyncs a table from the palette, under writes', async () => {
    await sub.sql('DELETE FROM order_lines WHERE order_id < 10');
    await ui.tidy();
    await ui.command('Resync Table...');
    await ui.pick('Resync Table', 'sales_copy');
    await ui.pick('Resync Table', 'public.order_lines');
    await page.locator('.monaco-dialog-box').waitFor();
    await ui.screenshot('resync');
    expect(await ui.confirm('Resync')).toMatch(
      /source is the publisher, shop[^]*as of LSN \w+\/\w+[^]*Deletes every row of public.order_lines/,
    );
    await ui.toast('Resynced public.order_lines').waitFor();
    await stopWrites();
    expect(await sales.differing('orders', 'order_lines')).toEqual([]);
  });

  test('shows why a server is unreachable, and recovers with the tree as it was', async () => {
    await publisher.stop();
    await ui.row('shop', 'refused the connection').waitFor();
    await ui.screenshot('unreachable');
    await publisher.start();
    await ui.row('shop', 'PostgreSQL').waitFor();
    await ui.row('replica').click();
    expect(await ui.row('catalog').getAttribute('aria-expanded')).toBe('true');
    await ui.row('replica').click();
  });

  test('refuses changes on a read-only connection, and removes a connection', async () => {
    await ui.inline(ui.row('replica'), 'Edit Connection...');
    await ui.pick('Edit replica', 'Mark read-only');
    await ui.row('replica', 'read-only').waitFor();
    await ui.command('Disable Subscription');
    await ui.pick('Disable', 'sales_copy');
    await ui.toast('is marked read-only').waitFor();
    expect(await sales.property('subenabled')).toBe('t');
    await ui.menu(ui.row('replica'), 'Remove Connection');
    await ui.confirm('Remove');
    await ui.row('replica').waitFor({ state: 'detached' });
    await becomes(
      'the number of our sessions',
      () => sub.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'replica-lens'"),
      '0',
    );
  });
});
