// Notifications whose text may come from a daemon, a model or a file.

import * as vscode from "vscode";

/** VS Code turns `[label](command:…)` in a notification into a link that runs the command. This joiner is invisible. */
export function notificationText(text: string): string {
  return `kogd: ${text.replaceAll("](", "]\u2060(")}`;
}

export function inform(text: string): void {
  void vscode.window.showInformationMessage(notificationText(text));
}

export function warn(text: string): void {
  void vscode.window.showWarningMessage(notificationText(text));
}

export function describeError(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
