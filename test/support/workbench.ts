import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { findChromium } from '../../scripts/tools/editor';
import { until } from './servers';

export async function openBrowser(viewport = { width: 1400, height: 900 }) {
  const quiet = [
    '--disable-gpu',
    '--disable-quic',
    '--no-first-run',
    '--disable-background-networking',
    '--disable-component-update',
    '--disable-sync',
  ];
  const browser = await chromium.launch({
    executablePath: findChromium(),
    args: [...quiet, '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
  const page = await (
    await browser.newContext({ viewport, permissions: ['clipboard-read', 'clipboard-write'] })
  ).newPage();
  page.setDefaultTimeout(45_000);
  return { browser, page };
}

const exactly = (text) => new RegExp(`^${text.replace(/[.*+?^${}()|[\]\\]/g, '\\$&')}$`);

function submenuOf(title) {
  const { commands, menus, submenus } = JSON.parse(readFileSync('package.json', 'utf8')).contributes;
  const { command } = commands.find((each) => each.title === title);
  return submenus.find(({ id }) => menus[id].some((item) => item.command === command))?.label ?? title;
}

/** VS Code in a browser, worked as a person would. */
export class Workbench {
  constructor(readonly page) {}

  /** Without a width, the side bar keeps its default. */
  async open(url, width?) {
    await this.page.goto(url, { waitUntil: 'commit' });
    await this.showView();
    if (!width) return;
    const sash = await this.page.locator('.part.sidebar').boundingBox();
    await this.page.mouse.move(sash.x + sash.width, 400);
    await this.page.mouse.down();
    await this.page.mouse.move(width, 400);
    await this.page.mouse.up();
  }

  showView() {
    return this.page
      .locator('.activitybar .action-item:has(a[aria-label^="Replica Lens"])')
      .click({ timeout: 150_000 });
  }

  /** A palette or menu closes when the editor moves the focus, and a person would then open it again. */
  private attempt(what, gesture) {
    return until(
      what,
      () =>
        gesture({ timeout: 5000 }).then(
          () => true,
          () => false,
        ),
      60_000,
    );
  }

  palette(title) {
    return this.attempt(`${title} is chosen`, async (patience) => {
      // An open palette keeps the commands that it began with, and the editor learns late that the workspace is trusted.
      if (await this.input.isVisible()) await this.page.keyboard.press('Escape');
      await this.page.keyboard.press('F1');
      await this.input.fill(`>${title}`, patience);
      await this.page
        .locator('.quick-input-widget .monaco-list-row .label-name', { hasText: exactly(title) })
        .first()
        .click(patience);
    });
  }

  command(title) {
    return this.palette(`Replica Lens: ${title}`);
  }

  get input() {
    return this.page.locator('.quick-input-widget .quick-input-box input');
  }

  /** Answers the input box whose prompt has this text. */
  async type(prompt, text) {
    await this.prompt(prompt);
    await this.input.fill(text);
    await this.page.keyboard.press('Enter');
  }

  /** Takes the answer that an input box suggests. */
  async accept(prompt) {
    await this.prompt(prompt);
    await this.input.press('Enter');
  }

  prompt(text) {
    return this.page.locator('.quick-input-widget .quick-input-message', { hasText: text }).waitFor();
  }

  async pick(title, label) {
    await this.page.locator('.quick-input-title', { hasText: title }).waitFor();
    await this.page.locator('.quick-input-widget .monaco-list-row', { hasText: label }).first().click();
  }

  /** Gives the dialog's text. */
  async confirm(name) {
    const dialog = this.page.locator('.monaco-dialog-box');
    const button = dialog.getByRole('button', { name, exact: true });
    await button.waitFor();
    const text = await dialog.innerText();
    await button.click();
    return text;
  }

  toast(text) {
    return this.page.locator('.notification-list-item', { hasText: text }).first();
  }

  row(label, description = '') {
    const name = this.page.locator('.label-name', { hasText: exactly(label) });
    return this.page.locator('.part.sidebar .monaco-list-row', { has: name, hasText: description }).first();
  }

  inline(row, action) {
    return this.attempt(`${action} is clicked`, async (patience) => {
      await row.hover(patience);
      await row.locator(`a.action-label[aria-label="${action}"]`).click(patience);
    });
  }

  menu(row, name) {
    return this.attempt(`${name} is chosen`, async (patience) => {
      // An open menu lays a cover over the page, which would take every later click.
      if (await this.page.locator('.monaco-menu').first().isVisible()) await this.page.keyboard.press('Escape');
      await row.click({ ...patience, button: 'right' });
      const item = (label) => this.page.getByRole('menuitem', { name: label, exact: true });
      await this.page.locator('.monaco-menu').first().waitFor(patience);
      if (!(await item(name).count())) await item(submenuOf(name)).hover(patience);
      await item(name).click({ ...patience, delay: 150 });
    });
  }

  /** Waits until the visible editors show this text, and gives all that they show. */
  editorText(expected, selector = '.part.editor .view-lines') {
    return until(`the editor shows ${expected}`, async () => {
      const text = (await this.page.locator(selector).allInnerTexts()).join('\n').replaceAll('\u00a0', ' ');
      return text.includes(expected) && text;
    });
  }

  async theme(name, kind) {
    await this.palette('Preferences: Color Theme');
    await this.page.getByPlaceholder(/Select Color Theme/).fill(name);
    await this.page.locator('.quick-input-widget .monaco-list-row', { hasText: name }).first().click();
    await this.webview.locator(`body[data-vscode-theme-kind="${kind}"]`).waitFor();
  }

  /** The editor says "Paused" as soon as it knows the threads, but ignores F5 and F10 until it has the stack too. */
  async pausedOn(reason) {
    await this.page.locator('.debug-call-stack, .pane-header').getByText(`Paused on ${reason}`).first().waitFor();
    await this.page.locator('.debug-toolbar a[aria-label^="Continue"]:not(.disabled)').waitFor();
  }

  get webview() {
    return this.page.frameLocator('iframe.webview.ready').frameLocator('#active-frame');
  }

  async tidy() {
    await this.palette('Notifications: Clear All Notifications');
    await this.palette('View: Close All Editors');
  }

  /** A timeout says only what did not appear, so a failure also prints what did. */
  async afterTest({ name, result }) {
    await this.screenshot(`after ${name.slice(0, 30).replace(/\W+/g, ' ')}`);
    if (result?.state !== 'fail') return;
    console.log(`The window after "${name}":\n${await this.page.locator('body').innerText()}`);
  }

  /** Only when REPLICA_LENS_SCREENSHOTS names a folder. */
  async screenshot(name, folder = process.env.REPLICA_LENS_SCREENSHOTS) {
    if (!folder) return;
    mkdirSync(folder, { recursive: true });
    await this.page.screenshot({ path: join(folder, `${name}.png`) });
  }
}
