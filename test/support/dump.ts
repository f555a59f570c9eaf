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
        .split(/;\n/)
        .map((statement) => statement.trim())
        .filter(Boolean)
        .sort()
        .join(';\n'),
    )
    .filter(Boolean)
    .sort();
}

/** The entries that only one of two dumps has. */
export function dumpDifferences(actual, expected) {
  const [a, b] = [normaliseDump(actual), normaliseDump(expected)];
  return [
    ...a.filter((entry) => !b.includes(entry)).map((entry) => `unexpected: ${entry}`),
    ...b.filter((entry) => !a.includes(entry)).map((entry) => `missing: ${entry}`),
  ];
}
