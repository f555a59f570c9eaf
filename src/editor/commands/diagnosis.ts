import * as vscode from 'vscode';
import { version } from '../../../package.json';
import { hasCode, LensError, messageOf } from '../../core/error';
import { diagnosticReport } from '../../engine/monitor/diagnosticReport';
import { sidesChanged } from '../../engine/plan/plan';
import { check, listFindings, reportFindings, summariseFindings } from '../../engine/workflows/check';
import { choose } from '../feedback';
import type { Command } from '../services';
import { findingKey } from '../tree/node';
export const diagnosisCommands: Record<string, Command> = {
  async check({ targets, profiles, feedback, documents, monitor }, target) {
    const all = await targets.candidates(target);
    if (!all.length)
      throw new LensError('input', "No connection has a subscription to check; add the subscriber's database.");
    const lines: string[] = [];
    for (const { connection, pairing, view } of all) {
      const { name: subscription } = view.subscription;
      const sides = {
        subscriber: targets.endpoint(connection),
        publisher: pairing.state === 'paired' ? targets.endpoint(pairing.publisher) : undefined,
      };
      const request = { subscription, ignored: profiles.get(connection).ignoredDifferences, slots: false };
      const report = await feedback.progress(`Checking ${subscription}`, (task) =>
        check(sides, request, task).then(reportFindings, (error: Error) =>
          hasCode(error, 'cancelled') ? Promise.reject(error) : [`not checked: ${messageOf(error)}`],
        ),
      );
      lines.push(`-- ${subscription} on ${connection}`, ...report, '');
    }
    // Only with every connection in view can a slot be said to have no reader.
    for (const { name } of target.subscription === undefined ? profiles.all() : []) {
      const findings = monitor.fleet.serverFindings(name).filter(({ code }) => code.startsWith('slot-'));
      if (findings.length)
        lines.push(`-- Other slots on ${name}`, ...listFindings(findings), summariseFindings(findings), '');
    }
    await documents.show(['check', 'findings.report'], lines);
  },

  async fix({ targets, plans, profiles, monitor }, target) {
    await monitor.refresh();
    const { fleet } = monitor;
    const found = profiles
      .all()
      .flatMap(({ name: connection }) => [
        ...fleet.serverFindings(connection).map((finding) => ({ finding, connection, watched: undefined })),
        ...fleet
          .subscriptions(connection)
          .flatMap((watched) => watched.findings.map((finding) => ({ finding, connection, watched }))),
      ]);
    const isMeant = ({ finding, connection, watched }: (typeof found)[number]): boolean =>
      target.finding === undefined ||
      (findingKey(finding) === target.finding &&
        connection === target.connection &&
        watched?.view.subscription.name === target.subscription);
    const choices = found
      .filter(isMeant)
      .flatMap(({ finding: { fix: plan, title }, ...where }) =>
        plan ? { label: plan.title, description: `on ${where.connection}: ${title}`, value: { plan, ...where } } : [],
      );
    const [first] = choices;
    if (!first)
      throw new LensError(
        'input',
        target.finding ? 'That finding is gone.' : 'No finding has a fix in plain SQL just now.',
      );
    const { plan, connection, watched } = target.finding ? first.value : await choose('Fix Finding', choices);
    const pair = watched
      ? await targets.linkOf(watched)
      : Object.fromEntries(sidesChanged(plan).map((side) => [side, targets.endpoint(connection)]));
    await plans.propose(plans.ofSql(plan, pair, 'Apply', `Done: ${plan.title}.`));
  },

  async copyDiagnosticReport({ profiles, monitor, feedback }) {
    await monitor.refresh();
    const environment = `Replica Lens ${version}, ${vscode.env.appName} ${vscode.version}, ${process.platform}`;
    await vscode.env.clipboard.writeText(
      diagnosticReport(
        monitor.fleet,
        profiles.all().map(({ name }) => name),
        environment,
      ),
    );
    feedback.tell('Copied. The report names databases and objects, but holds no address, password or row value.');
  },

  find: ({ tree }) => tree.find(),
};
