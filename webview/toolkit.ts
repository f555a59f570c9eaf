import { provideVSCodeDesignSystem, vsCodeButton, vsCodeTextField } from '@vscode/webview-ui-toolkit';

// The only importer of the toolkit, which is no longer maintained: replacing it means changing this file.
provideVSCodeDesignSystem().register(vsCodeButton(), vsCodeTextField());

export function button(label: string, onClick: () => void, primary = false): HTMLElement {
  const element = document.createElement('vscode-button');
  element.textContent = label;
  element.setAttribute('appearance', primary ? 'primary' : 'secondary');
  element.addEventListener('click', () => element.hasAttribute('disabled') || onClick());
  return element;
}

export function textField(label: string, onInput: (text: string) => void): HTMLElement {
  const element = document.createElement('vscode-text-field') as HTMLElement & { value: string };
  element.setAttribute('placeholder', label);
  element.setAttribute('aria-label', label);
  element.addEventListener('input', () => onInput(element.value));
  return element;
}
