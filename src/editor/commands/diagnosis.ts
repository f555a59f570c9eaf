import * as vscode from 'vscode';
import { version } from '../../../package.json';
import { LensError } from '../../core/error';
import { diagnosticReport } from '../../engine/monitor/diagnosticReport';
import { findingKey } from '../../engine/monitor/fleet';
import { serversChanged } from '../../engine/plan/plan';
import { fixing } from '../../engine/plan/runner';
import type { Ignored } from '../../engine/schema/diff';
import type { Link } from '../../engine/topology/graph';
import { check, reportFindings } from '../../engine/workflows/check';
import { choose } from '../feedback';
import type { Command } from '../services';

export const diagnosisCommands: Record<string, Command> = {
  async check({ profiles, feedback, reports }, { connection, subscription, publication }) {
    const members = profiles.members();
    if (connection !== undefined) profiles.get(connection);
    if (!members.length)
      throw new LensError('input', 'There is no connection yet; add one with "Replica Lens: Add Connection".');
    // A connection stands for its links in both directions. All stay in view, or a slot would seem to have no reader.
    const only = ({ publisher, subscriber, view }: Link): boolean =>
      connection === undefined ||
      (publication === undefined && subscriber.name === connection) ||
      (subscription === undefined &&
        publisher?.name === connection &&
        (publication === undefined || view.subscription.publications.includes(publication)));
    const ignored = (name: string): Ignored[] | undefined => profiles.get(name).ignoredDifferences;
    const findings = await feedback.progress('Checking replication', (task) =>
      check({ members, only, subscription, ignored }, task),
    );
    await reports.show(
      ['check', 'findings.report'],
      reportFindings(findings),
      subscription === undefined ? {} : { connection, subscription },
    );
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
      : Object.fromEntries(serversChanged(plan).map((side) => [side, targets.endpoint(connection)]));
    await plans.offer(fixing(plan, pair));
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

  showOverview: ({ overview }) => Promise.resolve(overview.show()),
};
