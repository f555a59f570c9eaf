import { clientTool } from './servers';

/** A schema dump as sorted statements, with each table's columns sorted, since neither order is part of a schema. */
export function normaliseDump(dump) {
  const sortColumns = (_all, head, body, tail) =>
    `${head}${body
      .split(/,\n(?= {4}\S)/)
      .map((line) => line.trim())
      .sort()
      .join(',\n')}${tail}`;
  return dump
    .split(/^--\n-- (?:Name: .*|PostgreSQL database dump.*)\n--\n/m)
    .slice(2)
    .map((entry) =>
      entry
        .replace(/^(SET default_table(space|_access_method) =|-- Dumped|-- \*not\* creating schema).*$/gm, '')
        .replace(/^(CREATE (?:UNLOGGED |FOREIGN )?TABLE [^;]*? \(\n)([^]*?)(\n\))/m, sortColumns)
        .replace(
          /^(CREATE STATISTICS .*? ON )([\w, ]+)(?= FROM )/m,
          (_all, head, list) => head + list.split(', ').sort().join(', '),
        )
        .split(/;\n/)
        .map((statement) => statement.trim())
        .filter(Boolean)
        .sort()
        .join(';\n'),
    )
    .filter(Boolean)
    .sort();
}

/** From 18 a child's primary key gives it a NOT NULL of its own beside its parent's, which no earlier version can hold. */
function withoutRepeatedNotNulls(dump) {
  const child = /^(CREATE TABLE \S+ \(\n)([^;]*?)\n?(\)\nINHERITS \((\S+)\))/gm;
  return dump.replace(child, (_all, head, body, tail, parent) => {
    const inherited = dump.split(`CREATE TABLE ${parent} (`)[1]?.split(';')[0].split('\n') ?? [];
    const isRepeated = (line) =>
      line.startsWith('    NOT NULL ') &&
      inherited.some((each) => each.startsWith(`    ${line.split(' ').at(-1)} `) && / NOT NULL,?$/.test(each));
    const kept = body.split(',\n').filter((line) => line && !isRepeated(line));
    return `${head}${kept.join(',\n')}${kept.length ? '\n' : ''}${tail}`;
  });
}

/** From 16 the server prints the columns of a view of one table without that table's name. */
const withBareColumns = (dump) =>
  dump.replace(/^CREATE (?:MATERIALIZED )?VIEW [^;]*/gm, (view) => {
    const [[, table] = [], ...more] = view.matchAll(/\b(?:FROM|JOIN)\b(?: \w+\.(\w+)$)?/gm);
    return table && !more.length ? view.replace(new RegExp(`(?<![\\w.])${table}\\.`, 'g'), '') : view;
  });

const versionOf = (dump) => Number(/^-- Dumped from database version (\d+)/m.exec(dump)?.[1]);

/** The entries that only one of two dumps has. */
export function dumpDifferences(actual, expected) {
  const [older, newer] = [Math.min, Math.max].map((pick) => pick(versionOf(actual), versionOf(expected)));
  const [a, b] = [actual, expected]
    .map((dump) => (older < 16 && newer >= 16 ? withBareColumns(dump) : dump))
    // Before 18 a NOT NULL has no name.
    .map((dump) =>
      older >= 18 ? dump : withoutRepeatedNotNulls(dump.replace(/ CONSTRAINT (\w+|("[^"]*")+) NOT NULL/g, ' NOT NULL')),
    )
    .map(normaliseDump);
  return [
    ...a.filter((entry) => !b.includes(entry)).map((entry) => `unexpected: ${entry}`),
    ...b.filter((entry) => !a.includes(entry)).map((entry) => `missing: ${entry}`),
  ];
}

/** Only the newer of two versions' pg_dump can read both. */
export function dumpBoth(one, other, args?) {
  const newer = one.cluster.version > other.cluster.version ? one : other;
  return Promise.all([one, other].map((database) => database.dump(args, clientTool(newer.cluster, 'pg_dump'))));
}

export const schemaDifferences = async (actual, expected, args?) =>
  dumpDifferences(...(await dumpBoth(actual, expected, args)));
