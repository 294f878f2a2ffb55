// A position in one version of one document, as a value that can be compared.

import * as vscode from "vscode";

export function placeOf(document: vscode.TextDocument, position: vscode.Position): string {
  return `${document.uri} ${document.version} ${position.line} ${position.character}`;
}

export function cursorPlace(): string {
  const editor = vscode.window.activeTextEditor;
  return editor ? placeOf(editor.document, editor.selection.active) : "";
}
