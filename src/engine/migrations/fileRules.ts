import type { Node } from 'libpg-query';
import { quoteIdent } from '../../core/names';
import { formatNumber } from '../../core/units';
import { Schema, type SchemaObject } from '../schema/model';
import { sameDefinition } from '../schema/sameness';
import { nodesIn, typeOf, wordsOf } from '../schema/syntax';
import { commandRemarks } from './commandRules';
import type { MigrationFile } from './files';
import { type Insertion, type LintFinding, remark, type Remark } from './finding';
import { type Outage, type Rehearsed, type RehearsedFile, statementsIn } from './rehearsed';

/** What is known beyond the files. */
export interface Surroundings {
  /** The publisher's estimates. */
  rows?: ReadonlyMap<string, number>;
  subscribers?: readonly Schema[];
}

const MANY_ROWS = 100_000;
const REJECTED = 'the publisher rejects its UPDATE and DELETE';

/** Does it change a few rows by their key, or a batch of them? */
function isBounded(node: Node, keys: readonly string[]): boolean {
  const body = Object.values(node)[0] as { whereClause?: Node };
  const isKey = (side: Node | undefined): boolean =>
    side !== undefined && 'ColumnRef' in side && keys.includes(wordsOf(side.ColumnRef.fields).at(-1) ?? '');
  const byKey = nodesIn(body.whereClause, 'A_Expr').some(
    ({ lexpr, rexpr, name }) => isKey(lexpr) && !nodesIn(rexpr, 'ColumnRef').length && wordsOf(name)[0] !== '<>',
  );
  return byKey || nodesIn(node, 'SelectStmt').some(({ limitCount }) => limitCount);
}

function backfillRemarks({ node, targets: [target] }: Rehearsed, { rows }: Surroundings): Remark[] {
  if (!node || !target?.isSent) return [];
  const sources =
    'InsertStmt' in node
      ? nodesIn(node.InsertStmt.selectStmt, 'RangeVar').map(({ relname = '' }) => quoteIdent(relname))
      : undefined;
  const isBackfill = sources ? sources.length > 0 : !target.isNew && /^(Update|Delete|Merge)Stmt$/.test(typeOf(node));
  if (!isBackfill || isBounded(node, sources ? [] : target.keys)) return [];
  const isRead = (name: string): boolean =>
    sources ? sources.some((source) => name.endsWith(`.${source}`)) : name === target.table;
  const sizes = [...(rows ?? [])].flatMap(([name, size]) => (isRead(name) ? size : []));
  const size = sizes.length ? Math.max(...sizes) : undefined;
  if (size !== undefined && size < MANY_ROWS) return [];
  const amount = size === undefined ? 'any number of rows' : `up to ${formatNumber(size)} rows`;
  return [
    remark(
      'large-transaction',
      size === undefined ? 'note' : 'warning',
      `This changes ${amount} of ${target.table} in one transaction. Every later change waits behind it, and the publisher keeps its WAL meanwhile.`,
      'If the table is large, do it in batches that each commit.',
    ),
  ];
}

const eolOf = ({ text }: MigrationFile): string => /\r?\n/.exec(text)?.[0] ?? '\n';

function statementRemarks(statement: Rehearsed, file: MigrationFile, surroundings: Surroundings): Remark[] {
  const { obstacle, failure, rejection } = statement;
  if (failure?.publishedColumn)
    return [
      remark(
        'published-column',
        'error',
        `${failure.publishedColumn}, so the publisher refuses this (${failure.message}).`,
        'Change the publication first, with ALTER PUBLICATION ... SET TABLE. CASCADE would take the table out of it.',
      ),
    ];
  const why = obstacle ?? failure?.message;
  if (why !== undefined) {
    const isMissing = /^(42P01|42703|3F000)/.test(failure?.sqlstate ?? '') && !failure?.isBeyond;
    const advice =
      isMissing && !surroundings.rows
        ? 'If it builds on an existing schema, give that, or the files before it.'
        : 'Judge for yourself what it does to the subscribers.';
    return [
      remark('not-checked', 'warning', `Not checked: ${failure ? `the embedded server says "${why}"` : why}.`, advice),
    ];
  }
  return [
    ...(rejection
      ? [
          remark(
            'rejects-writes',
            'error',
            `This statement fails on the publisher. ${rejection.table}: ${rejection.reason}`,
            'Give the table a replica identity that works before it.',
            rejection.lacksIdentity
              ? {
                  title: 'Set REPLICA IDENTITY FULL first',
                  insertions: [
                    {
                      offset: statement.start,
                      text: `ALTER TABLE ${rejection.table} REPLICA IDENTITY FULL;${eolOf(file)}`,
                    },
                  ],
                }
              : undefined,
          ),
        ]
      : []),
    ...backfillRemarks(statement, surroundings),
  ];
}

function outageRemark(
  { table, reason, lacksIdentity, advise, from, until, last, isNew }: Outage,
  file: MigrationFile,
): Remark {
  const eol = eolOf(file);
  const after = ({ end }: Rehearsed, sql: string): Insertion => ({
    offset: end,
    text: `${file.text[end - 1] === ';' ? '' : ';'}${eol}${sql}`,
  });
  if (until) {
    const fix = {
      title: 'Run these statements in one transaction',
      insertions: [{ offset: from.start, text: `BEGIN;${eol}` }, after(until, 'COMMIT;')],
    };
    const what = `From here to line ${until.line}, ${table} has no replica identity that works, and ${REJECTED}`;
    return isRunWhole(file)
      ? remark(
          'replica-identity-gap',
          'warning',
          `${what}, unless ${file.tool} runs the file in one transaction.`,
          `Keep it in one transaction; migrate does that.`,
          fix,
        )
      : remark(
          'replica-identity-gap',
          'error',
          `${what}.`,
          'Put these statements in one transaction, or into one ALTER TABLE.',
          fix,
        );
  }
  const identity = advise();
  const sql = `ALTER TABLE ${table} REPLICA IDENTITY ${identity};`;
  // A table that is in use must have its new identity before it loses the old one.
  const isBefore = identity === 'FULL' && !isNew && from === last;
  const fix =
    identity === undefined
      ? undefined
      : {
          title: `Set REPLICA IDENTITY ${identity}`,
          insertions: [isBefore ? { offset: from.start, text: sql + eol } : after(last, sql)],
        };
  const advice = `Give it a primary key${lacksIdentity ? '' : ' that the publication covers'}${identity ? `, or set REPLICA IDENTITY ${identity}` : ''}, in the same transaction.`;
  return lacksIdentity
    ? remark(
        'no-replica-identity',
        'error',
        `${table} is published and left without a replica identity, so ${REJECTED}.`,
        advice,
        fix,
      )
    : remark('rejects-writes', 'error', `${table}: ${reason}`, advice, fix);
}

/** Its tool would wrap it in a transaction, though the file does not say so. */
export const isRunWhole = ({ tool, isTransaction }: MigrationFile): boolean =>
  tool !== undefined && isTransaction === undefined;

/** Those that no comment silences, by line. */
export function findingsOf(rehearsed: RehearsedFile, surroundings: Surroundings = {}): LintFinding[] {
  const { file, silenced, transactions, outages, risks, oldTables } = rehearsed;
  const statements = statementsIn(rehearsed);
  const { subscribers = [] } = surroundings;
  const context = {
    oldTables,
    truncates: statements.some(({ reach }) => reach?.mayTruncate),
    isThere: (object: SchemaObject) =>
      subscribers.length > 0 &&
      subscribers
        .map((schema) => schema.get(object.key))
        .every((own) => own && (object.kind === 'table' || sameDefinition(own, object))),
  };
  const [unfinished] = transactions.at(-1)?.end ? [] : (transactions.at(-1)?.statements ?? []);
  const placed: [Rehearsed, Remark[]][] = [
    ...statements.map((each): [Rehearsed, Remark[]] => [
      each,
      [
        ...statementRemarks(each, file, surroundings),
        ...each.commands.flatMap((command) => commandRemarks(command, context)),
      ],
    ]),
    ...outages.map((outage): [Rehearsed, Remark[]] => [outage.from, [outageRemark(outage, file)]]),
    ...risks.map(({ statement, relation, reason }): [Rehearsed, Remark[]] => [
      statement,
      [
        remark(
          'breaks-apply',
          'error',
          `Once both sides have this, ${relation} cannot be replicated. ${reason}`,
          'Correct that in the same file.',
        ),
      ],
    ]),
  ];
  if (unfinished)
    placed.push([
      unfinished,
      [
        remark(
          'not-checked',
          'warning',
          'This transaction is never committed, so psql would roll it back.',
          'End it with COMMIT.',
        ),
      ],
    ]);
  return placed
    .flatMap(([{ line, start, end, silenced: own }, remarks]) =>
      remarks
        .filter(({ code }) => !own.includes(code) && !silenced.includes(code))
        .map((each) => ({ ...each, file: file.path, line, start, end })),
    )
    .sort((a, b) => a.start - b.start);
}
