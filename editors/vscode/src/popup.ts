// Keeps a slow suggestion from being lost to VS Code's completion pop-up.
//
// With our default for `editor.quickSuggestions`, the pop-up waits 750 ms for a suggestion. Then it opens, and VS Code
// cancels the request. Asking again joins the generation that is still running, and its text shows beside the pop-up.

import * as vscode from "vscode";

// A key or a cursor move cancels a request too, and we hear of the cancellation first.
const SETTLE_MS = 30;

export class PopupWatch {
  private latest: vscode.CancellationToken | undefined;
  private askedAgainAt = "";

  watch(document: vscode.TextDocument, position: vscode.Position, token: vscode.CancellationToken): vscode.Disposable {
    this.latest = token;
    const place = placeOf(document, position);
    return token.onCancellationRequested(() => setTimeout(() => this.askAgain(place, token), SETTLE_MS));
  }

  private askAgain(place: string, token: vscode.CancellationToken): void {
    const editor = vscode.window.activeTextEditor;
    const isUnmoved = editor !== undefined && placeOf(editor.document, editor.selection.active) === place;
    if (isUnmoved && this.latest === token && this.askedAgainAt !== place) {
      this.askedAgainAt = place;
      void vscode.commands.executeCommand("editor.action.inlineSuggest.trigger", { explicit: false });
    }
  }
}

function placeOf(document: vscode.TextDocument, position: vscode.Position): string {
  return `${document.uri} ${document.version} ${document.offsetAt(position)}`;
}
