import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startCodeServer } from '../../scripts/tools/editor';
import { Replica } from '../support/subscribe';
import { openBrowser, Workbench } from '../support/workbench';
import { median } from './measure';

/** Frame times while the list scrolls, against those of the same page at rest. */
export async function timeline(publisher, subscriber) {
  const replica = await Replica.create(publisher, subscriber, {
    schema: 'CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL)',
  });
  await replica.disable();
  await replica.pub.sql(
    'DO $$BEGIN FOR n IN 1..100000 LOOP INSERT INTO t DEFAULT VALUES; INSERT INTO u SELECT FROM generate_series(1, n % 3); COMMIT; END LOOP; END$$',
  );
  const directory = mkdtempSync(join(tmpdir(), 'replica-lens-bench-'));
  const connections = Object.entries({ source: replica.pub, replica: replica.sub }).map(([name, { uri }]) => ({
    name,
    connection: uri,
  }));
  const [editor, { browser, page }] = await Promise.all([
    startCodeServer(directory, { settings: { 'replicaLens.connections': connections } }),
    openBrowser(),
  ]);
  try {
    const ui = new Workbench(page);
    await ui.open(editor.url);
    await ui.inline(ui.row(replica.name, 'from source'), 'Show Timeline');
    await ui.webview.getByText('100,000 transactions').waitFor();
    const frames = (step) =>
      ui.webview.getByRole('listbox').evaluate(async (list, pixels) => {
        const times = [];
        for (let i = 0; i < 200; i++) {
          const start = performance.now();
          list.scrollTop += pixels;
          await new Promise(list.ownerDocument.defaultView.requestAnimationFrame);
          times.push(performance.now() - start);
        }
        return times;
      }, step);
    const [rest, scrolling] = [await frames(0), await frames(10_000)];
    const show = (times) => `${median(times).toFixed(1)} ms, worst ${Math.max(...times).toFixed(0)} ms`;
    console.log(
      `timeline, 100,000 transactions: a frame while scrolling ${show(scrolling)}; at rest ${show(rest)}; time ratio ${(median(scrolling) / median(rest)).toFixed(2)}`,
    );
    await ui.screenshot('timeline 100000');
  } finally {
    await browser.close();
    await editor.stop();
    rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
    await replica.remove();
  }
}
