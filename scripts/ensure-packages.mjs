// Plain JavaScript, because it runs before anything is installed.
import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';

/** @param {string} path @returns {number} */
const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (modified('node_modules/.package-lock.json') < modified('package-lock.json')) {
  execSync('npm ci --include=dev --ignore-scripts', { stdio: 'inherit' });
}
