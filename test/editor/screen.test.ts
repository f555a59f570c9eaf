import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { openBranches, openShop } from '../../scripts/demo/shop';
import { startCodeServer } from '../../scripts/tools/editor';
import { failAt } from '../support/failAt';
import { openSession } from '../support/replica';
import { Database, PASSWORD, startPair, until } from '../support/servers';
import { Replica } from '../support/subscribe';
import { openBrowser, Workbench } from '../support/workbench';

const directory = mkdtempSync(join(tmpdir(), 'replica-lens-editor-'));
let clusters, stopWrites, editor, browser, page, ui: Workbench, pub, sub, search, catalog, toSearch;
let isWriting = true;

beforeAll(async () => {
  clusters = await startPair({
    max_replication_slots: 60,
    max_logical_replication_workers: 8,
    max_worker_processes: 12,
  });
  const [publisher, subscriber] = clusters;
  stopWrites = await openShop(publisher, subscriber, () => isWriting);
  await openBranches(publisher, subscriber);
  [pub, sub, search] = [
    new Database(publisher, 'shop'),
    new Database(subscriber, 'shop'),
    new Database(subscriber, 'search'),
  ];
  [catalog, toSearch] = [new Replica(pub, sub, 'catalog_copy'), new Replica(pub, search, 'to_search')];
  const databases = { shop: pub, replica: sub, reports: new Database(publisher, 'reports'), search };
  writeFileSync(join(directory, 'services'), '[broken]\nhost=127.0.0.1\nport=abc\n[shop]\nhost=127.0.0.1\n');
  editor = await startCodeServer(directory, {
    settings: {
      'replicaLens.refreshSeconds': 1,
      'replicaLens.connections': Object.entries(databases).map(([name, { uri }]) => ({ name, connection: uri })),
    },
    env: { PGSERVICEFILE: join(directory, 'services') },
  });
  ({ browser, page } = await openBrowser());
  ui = new Workbench(page);
  await ui.open(editor.url);
});

afterEach(({ task }) => ui.afterTest(task));

afterAll(async () => {
  await browser?.close();
  await stopWrites?.();
  await Promise.all([editor?.stop(), ...(clusters ?? []).map((cluster) => cluster.remove())]);
  rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
});

const onMap = (label) => ui.webview.getByRole('button', { name: label });
const becomes = (what, probe, value) => until(`${what} is ${value}`, async () => (await probe()) === value);
const boxes = () =>
  ui.webview
    .locator('.arrow, .place')
    .evaluateAll((all) => all.map((each) => [each.offsetLeft, each.offsetTop, each.offsetWidth, each.offsetHeight]));
const overlap = ([x, y, width, height], [u, v, w, h]) => x < u + w && u < x + width && y < v + h && v < y + height;
/** A menu closes when the editor moves the focus, and a person would then open it again. */
const menuOf = (row) =>
  until('its menu is open', async () => {
    await row.click({ button: 'right' });
    const items = page.locator('.monaco-menu .action-label:not(.separator)');
    await items
      .last()
      .waitFor({ timeout: 5000 })
      .catch(() => undefined);
    const labels = await items.allInnerTexts();
    await page.keyboard.press('Escape');
    return labels.length > 0 && labels;
  });
/** From the palette, for a subscription that is then picked. */
async function commandOn(title, subscription, question = title.replace(/\.\.\.$/, '').split(' ')[0]) {
  await ui.command(title);
  await ui.pick(question, subscription);
}

// One story, at the default width of the side bar: each test starts where the one before it ended.
describe.sequential('what the screen says of a cascade and a fan-out', () => {
  test('the map shows what feeds what, and where it hurts', async () => {
    await ui.command('Show Overview');
    await onMap(/^sales_copy, from shop to replica, failing.*lag \d.* s$/).waitFor();
    await onMap(/^to_reports, from replica to reports, streaming, trouble upstream/).waitFor();
    await onMap(/^to_search, from shop to search, streaming, lag/).waitFor();
    await onMap(/^audit_feed, from shop to Consumer, slot inactive/).waitFor();
    const detail = ui.webview.locator('.detail');
    await onMap(/^sales_copy/).click();
    await detail.getByText('orders.currency stops apply now').waitFor();
    await detail.getByRole('img', { name: /Lag over time: now \d.*WAL held: \d/ }).waitFor();
    for (const [theme, kind] of [
      ['Light Modern', 'vscode-light'],
      ['Dark High Contrast', 'vscode-high-contrast'],
      ['Dark Modern', 'vscode-dark'],
    ]) {
      await ui.theme(theme, kind);
      await ui.screenshot(`overview ${theme}`);
    }

    await onMap(/^sales_copy/).focus();
    await page.keyboard.press('ArrowRight');
    await page.keyboard.press('ArrowRight');
    await detail.getByRole('heading', { name: 'to_reports on reports' }).waitFor();
    await onMap(/^catalog_copy/).click();
    const blocker = await openSession(sub, 'BEGIN; LOCK reviews IN SHARE MODE');
    await detail.getByRole('button', { name: 'Refresh Publication' }).click();
    await ui.confirm('Refresh');
    await detail.getByText(/3 of 4 tables ready/).waitFor();
    await blocker.end();
    await detail.getByRole('progressbar').waitFor({ state: 'detached' });
  });

  test('with 50 links it stays readable and still', async () => {
    await pub.sql("SELECT pg_create_logical_replication_slot('feed_' || n, 'pgoutput') FROM generate_series(1, 45) n");
    await ui.webview.getByText('4 databases, 50 links').waitFor();
    const [before, lag] = [await boxes(), await onMap(/^feed_7,/).getAttribute('aria-label')];
    await until('its figures change', async () => (await onMap(/^feed_7,/).getAttribute('aria-label')) !== lag);
    expect(await boxes()).toEqual(before);
    expect(before.filter((box, i) => before.slice(0, i).some((other) => overlap(box, other)))).toEqual([]);
    await ui.screenshot('overview of 50');
    await pub.sql("SELECT pg_drop_replication_slot('feed_' || n) FROM generate_series(1, 45) n");
    await ui.webview.getByText('4 databases, 5 links').waitFor();
  });

  test('a frozen publisher is stale, with its age, before its read gives up', async () => {
    const ours =
      "SELECT pid FROM pg_stat_activity WHERE application_name = 'replica-lens' AND datname = 'shop' ORDER BY backend_start LIMIT 1";
    const pid = Number(await pub.query(ours));
    process.kill(pid, 'SIGSTOP');
    try {
      await onMap(/^to_search, from shop to search, stale, as of \d+ s ago/).waitFor();
      await onMap(/^shop, not reachable/).waitFor();
      await ui.row('catalog_copy', 'stale, as of').waitFor();
      await ui.row('shop', 'is not answering').waitFor();
      await ui.screenshot('frozen');
    } finally {
      process.kill(pid, 'SIGCONT');
    }
    await onMap(/^to_search, from shop to search, streaming/).waitFor();
  });

  test('the tree names object and cause in the room that it has, and counts as the badge and the status bar do', async () => {
    await page.setViewportSize({ width: 1400, height: 1500 });
    await ui.row('orders.currency: missing').waitFor();
    await ui.row('public.products', /price differs; ready/).waitFor();
    const findings = page.locator('.part.sidebar .monaco-list-row:has(.codicon-error, .codicon-warning)');
    const cut = await findings.evaluateAll((rows) =>
      rows.flatMap((row) => {
        const [name, room] = ['.label-name', '.monaco-icon-label-container'].map(
          (part) => row.querySelector(part).getBoundingClientRect().right,
        );
        return name > room + 1 ? row.querySelector('.label-name').textContent : [];
      }),
    );
    expect(cut).toEqual([]);
    await until('all count alike', async () => {
      const sidebar = await page.locator('.part.sidebar .monaco-list-row[aria-level="1"]').allInnerTexts();
      const inTree = sidebar.reduce((total, text) => total + Number(/(\d+) problem/.exec(text)?.[1] ?? 0), 0);
      const icon = page.locator('.activitybar .action-item:has(a[aria-label^="Replica Lens"])');
      const others = [
        await icon.locator('.badge-content').innerText(),
        await icon.locator('a').getAttribute('aria-label'),
        await page.locator('.statusbar-item', { hasText: 'Replication:' }).innerText(),
      ];
      return inTree > 3 && others.every((text) => Number(/\d+/.exec(text)[0]) === inTree);
    });
    expect(await menuOf(ui.row('catalog_copy', 'streaming, from'))).toEqual([
      'Check Replication',
      'Show Timeline',
      'Schema',
      'Pending Transactions',
      'Rows',
      'Pause',
      'Manage',
      'Copy',
    ]);
    await ui.screenshot('tree');
  });

  test.each([
    ['DDL Markers', 'marker'],
    ['Replica Identity Guard', 'guard'],
  ])('the menu offers to install %s or to remove it, never both', async (what, name) => {
    const installed = () => pub.query(`SELECT count(*) > 0 FROM pg_event_trigger WHERE evtname ~ '${name}'`);
    for (const [verb, other, state] of [
      ['Install', 'Remove', 't'],
      ['Remove', 'Install', 'f'],
    ]) {
      const labels = await until(
        `it offers to ${verb}`,
        async () => (await menuOf(ui.row('shop'))).join().match(`.*${verb} ${what}.*`)?.[0],
      );
      expect(labels).not.toContain(`${other} ${what}`);
      await ui.menu(ui.row('shop'), `${verb} ${what}`);
      await ui.confirm(verb);
      await becomes('the trigger', installed, state);
      if (name !== 'marker' || verb !== 'Install') continue;
      await commandOn('Pause', 'to_search');
      await ui.confirm('Pause');
      await becomes('the subscription', () => toSearch.property('subenabled'), 'f');
      await pub.sql('CREATE INDEX by_title ON products (title)');
      await commandOn('Replay DDL Markers', 'to_search');
      await page.locator('.quick-input-widget').getByRole('button', { name: 'OK' }).click();
      await ui.toast('Read the plan').getByRole('button', { name: 'Apply' }).click();
      await ui.confirm('Replay');
      await ui.toast('Replayed').waitFor();
      expect(await search.query("SELECT to_regclass('by_title')")).toBe('by_title');
    }
  });

  test('a run to an LSN before the first pending transaction says how many still wait', async () => {
    isWriting = false;
    await ui.tidy();
    await pub.sql('UPDATE products SET stock = 1 WHERE id = 1; UPDATE products SET stock = 2 WHERE id = 1');
    const { transactions } = await toSearch.json('pending');
    await commandOn('Run to LSN...', 'to_search');
    await ui.type('Applies every transaction', transactions[0].commitLsn);
    await ui.confirm('Run');
    await ui
      .toast(new RegExp(`Nothing was applied.*ends later, at ${transactions[0].endLsn}. \\d+ transactions still wait`))
      .waitFor();
  });

  test('of two debuggers Resume ends the one that is meant, and the other follows its subscription', async () => {
    for (const name of ['to_search', 'catalog_copy']) {
      await commandOn('Debug Catch-up', name);
      await ui.confirm('Attach');
      await ui.pausedOn('entry');
    }
    await page.locator('.debug-call-stack').getByText('Paused on entry').nth(1).waitFor();
    // The editor's own buttons are for the other one.
    await page.locator('.tab.active', { hasText: 'to_search.pending' }).waitFor();
    await commandOn('Resume', 'catalog_copy');
    expect(await ui.confirm('Resume')).toContain('catalog_copy');
    await becomes('the one that was meant', () => catalog.property('subenabled'), 't');
    expect(await toSearch.property('subenabled')).toBe('f');

    await page.setViewportSize({ width: 900, height: 700 });
    await page.locator('.debug-toolbar a[aria-label^="Restart"]').click();
    await page.locator('.repl .monaco-list-row', { hasText: 'cannot be undone; it is paused at' }).waitFor();
    await ui.pausedOn('entry');
    await page
      .locator('.part.editor .view-line', { hasText: /^public.products/ })
      .first()
      .waitFor();
    await ui.screenshot('narrow debugger');
    await page.setViewportSize({ width: 1400, height: 1500 });
    await toSearch.enable();
    await ui.toast('Someone else has enabled subscription to_search').waitFor();
    await page.locator('.debug-toolbar').waitFor({ state: 'hidden' });
    await toSearch.succeeds('resume', '--yes');
    await ui.palette('View: Toggle Panel Visibility');
    await ui.showView();
  });

  test('a report is marked once its problem is mended', async () => {
    await ui.tidy();
    await search.sql("INSERT INTO products VALUES (900, 'local', 1, 1)");
    await toSearch.failing(() => pub.sql("INSERT INTO products VALUES (900, 'sent', 1, 1)"));
    await commandOn('Try Blocking Transaction and Roll Back', 'to_search');
    await ui.confirm('Try');
    expect(await ui.editorText('public.products')).not.toContain('OUT OF DATE');
    await commandOn('Remove Conflicting Local Row', 'to_search');
    await ui.confirm('Delete Row');
    await ui.editorText('OUT OF DATE');
    await becomes('the row', () => search.query('SELECT title FROM products WHERE id = 900'), 'sent');

    await ui.tidy();
    await toSearch.disable();
    await pub.sql('UPDATE products SET stock = 3 WHERE id = 1');
    await commandOn('Show Pending Transactions', 'to_search');
    await ui.editorText('UPDATE public.products');
    await ui.command('Enable Subscription');
    await ui.confirm('Enable');
    await ui.editorText('OUT OF DATE');
  });

  test('a skipped transaction is called skipped, and its table not checked', async () => {
    await ui.tidy();
    await page.setViewportSize({ width: 1400, height: 1500 });
    await search.sql("INSERT INTO products VALUES (901, 'local', 1, 1)");
    await toSearch.failing(() => pub.sql("INSERT INTO products VALUES (901, 'sent', 1, 1)"));
    await ui.row('to_search', 'failing, from').waitFor();
    await commandOn('Show Timeline', 'to_search');
    await ui.webview.getByText('blocks apply').waitFor();
    await commandOn('Skip Blocking Transaction', 'to_search');
    await ui.toast('Read the plan').getByRole('button', { name: 'Apply' }).click();
    expect(await ui.confirm('Skip')).toMatch(
      /source is the publisher, shop[^]*ends at LSN \w+\/\w+[^]*public.products/,
    );
    await page.locator('.tab', { hasText: 'Timeline' }).click();
    await ui.webview.getByRole('option').getByText('skipped', { exact: true }).waitFor();
    await ui.row('products: not checked').waitFor();
  });

  test('rows that differ are still shown after a reload', async () => {
    await ui.tidy();
    await ui.inline(ui.row('products: not checked'), 'Verify Rows');
    await ui.row('products: rows differ').waitFor();
    await ui.tidy();
    await Promise.all([page.waitForEvent('load'), ui.palette('Developer: Reload Window')]);
    await ui.row('products: rows differ').waitFor({ timeout: 150_000 });
  });

  test('a table that a catch-up cannot check is not said to differ', async () => {
    // With a second feed, nobody knows which of its rows are whose.
    const twin = new Replica(
      await Database.create(
        pub.cluster,
        'CREATE TABLE reviews (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE reviews',
      ),
      sub,
    );
    await twin.subscribe('copy_data = false');
    await sub.sql('ALTER SUBSCRIPTION catalog_copy REFRESH PUBLICATION');
    await catalog.ready();
    await catalog.disable();
    await pub.sql(
      'INSERT INTO reviews VALUES (1); ALTER TABLE reviews ADD weight float DEFAULT random(); INSERT INTO reviews VALUES (2)',
    );
    await commandOn('Catch Up with DDL', 'catalog_copy');
    await ui.toast('Read the plan').getByRole('button', { name: 'Apply' }).click();
    await ui.confirm('Catch Up');
    await ui.toast('public.reviews was not checked').waitFor();
    await ui.row('reviews: not checked').waitFor();
    expect(await ui.row('reviews: rows differ').count()).toBe(0);
    await sub.sql(`DROP SUBSCRIPTION ${twin.name}`);
  });

  test('a timeline that is closed while it loads says nothing', async () => {
    await ui.tidy();
    const lock = await openSession(pub, 'BEGIN; LOCK pg_publication');
    await commandOn('Show Timeline', 'sales_copy');
    await ui.webview.getByText('reading…').waitFor();
    await ui.palette('View: Close All Editors');
    await lock.end();
    await ui.row('shop', 'PostgreSQL').waitFor();
    await ui.command('Show Log');
    await ui.editorText('Catch up', '.part.panel .view-lines');
    const logs = readdirSync(directory, { recursive: true }).filter((name) => /exthost.*\.log$/.test(name));
    expect(logs).not.toEqual([]);
    expect(logs.filter((name) => readFileSync(join(directory, name), 'utf8').includes('is disposed'))).toEqual([]);
    await ui.palette('View: Toggle Panel Visibility');
  });

  test('the walkthrough ticks only what was done, and an import names what it cannot take', async () => {
    await ui.palette('Welcome: Open Walkthrough...');
    await ui.input.fill('Replica');
    await page.locator('.quick-input-widget .monaco-list-row', { hasText: 'Replica Lens' }).first().click();
    const step = page.locator('.getting-started-step').first();
    await step.getByRole('button', { name: 'Add Connection' }).click();
    await ui.prompt('Paste a URI');
    await page.keyboard.press('Escape');
    await ui.command('Import from pg_service.conf...');
    await ui
      .toast(/broken cannot be imported.*port must be a number.*shop cannot be imported.*has that name/)
      .waitFor();
    expect(await step.locator('.complete').count()).toBe(0);

    await pub.sql(`CREATE ROLE clerk LOGIN PASSWORD 'fir@st'`);
    for (const name of ['clerk one', 'clerk two']) {
      await ui.command('Add Connection...');
      await ui.type('Paste a URI', `postgresql://clerk:fir@st@127.0.0.1:${pub.cluster.port}/postgres`);
      await ui.prompt('A name for this connection');
      expect(await ui.input.inputValue()).toBe(`127.0.0.1:${pub.cluster.port}/postgres`);
      await ui.type('A name for this connection', name);
      await ui.row(name, 'PostgreSQL').waitFor();
    }
    await step.locator('.complete').waitFor();
  });

  test('a new password is tried, and the connections that share it are named', async () => {
    await ui.tidy();
    await pub.sql(`ALTER ROLE clerk PASSWORD '${PASSWORD}'`);
    await ui.inline(ui.row('clerk one'), 'Edit Connection...');
    await ui.pick('Edit clerk one', 'Change the password');
    await ui.type('The new password', 'mistyped');
    await ui.type('rejected the password', PASSWORD);
    expect(await ui.confirm('Save')).toContain('clerk two');
    await until(
      'both log in again',
      async () =>
        (await pub.query(
          "SELECT count(*) FROM pg_stat_activity WHERE usename = 'clerk' AND backend_start > now() - interval '3 s'",
        )) === '2',
    );
  });

  test('the remaining commands reach their ends from the palette', async () => {
    await commandOn('Choose Publisher...', 'to_search');
    await ui.pick('Which connection publishes', 'shop');
    await until('it is saved', () =>
      ['User', 'Machine'].some((folder) =>
        readFileSync(join(directory, 'user', folder, 'settings.json'), 'utf8').includes('"to_search": "shop"'),
      ),
    );
    await commandOn('Copy LSN', 'to_search');
    await until('it is copied', async () =>
      /^\w+\/\w+$/.test(await page.evaluate(() => navigator.clipboard.readText())),
    );

    await commandOn('Follow Sequences', 'catalog_copy');
    await ui.confirm('Follow');
    await pub.sql("SELECT setval('customers_id_seq', 70000)");
    await becomes('the sequence', () => sub.query('SELECT last_value FROM customers_id_seq'), '70000');
    await ui.toast('Cancel').getByRole('button', { name: 'Cancel' }).click();

    await sub.sql('ALTER TABLE products ALTER price TYPE numeric(10,1)');
    await commandOn('Diff Schemas', 'catalog_copy');
    await ui.row('public.products.price').waitFor();
    await sub.sql('ALTER TABLE products ALTER price TYPE numeric(10,2)');
    await ui.command('Compare Again');
    await ui.row('public.products.price').waitFor({ state: 'detached' });

    await commandOn('Drop Subscription', 'to_search');
    await ui.confirm('Drop');
    await becomes(
      'its slot',
      () => pub.query("SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'to_search'"),
      '0',
    );

    await search.sql('TRUNCATE products CASCADE');
    const setup = ['setup', '--publication', 'searchable'];
    const { steps } = (await toSearch.json(...setup)).plan;
    await failAt([...setup, '--yes', ...toSearch.flags], steps.length, 'an error');
    await ui.command('Abandon Set-up...');
    await ui.pick('the rows copied so far', 'Keep them');
    await ui.confirm('Abandon');
    await becomes('the subscription', () => toSearch.property('count(*)'), '0');
  });
});
