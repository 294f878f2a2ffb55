// Keeps a slow suggestion from being lost to VS Code's completion pop-up.
//
// With our default for `editor.quickSuggestions`, the pop-up waits 750 ms for a suggestion. Then it opens, and VS Code
// cancels the request. We let the request finish and have VS Code ask again, which the server answers from memory.

import * as vscode from "vscode";

const POPUP_OPEN_MS = 800;
const SLOW_MS = 400; // a later answer may cross the cancellation on its way to the window
const SETTLE_MS = 30; // a cursor move cancels a request too, and we hear of the cancellation first

type Answer = vscode.InlineCompletionItem[] | vscode.InlineCompletionList | null | undefined;

export class PopupGuard {
  private askedAgainAt = "";

  async request(
    document: vscode.TextDocument,
    position: vscode.Position,
    token: vscode.CancellationToken,
    send: (token: vscode.CancellationToken) => vscode.ProviderResult<Answer>,
  ): Promise<Answer> {
    const place = placeOf(document, position);
    const startedAtMs = performance.now();
    const source = new vscode.CancellationTokenSource();
    token.onCancellationRequested(() => setTimeout(() => isCursorAt(place) || source.cancel(), SETTLE_MS));

    const answer = await send(source.token);
    const tookMs = performance.now() - startedAtMs;
    const items = Array.isArray(answer) ? answer : answer?.items;
    if (items?.length && (token.isCancellationRequested || tookMs > SLOW_MS)) {
      setTimeout(() => this.askAgain(place), Math.max(0, POPUP_OPEN_MS - tookMs));
    }
    return answer;
  }

  private askAgain(place: string): void {
    if (isCursorAt(place) && this.askedAgainAt !== place) {
      this.askedAgainAt = place;
      void vscode.commands.executeCommand("editor.action.inlineSuggest.trigger", { explicit: false });
    }
  }
}

function isCursorAt(place: string): boolean {
  const editor = vscode.window.activeTextEditor;
  return editor !== undefined && placeOf(editor.document, editor.selection.active) === place;
}

function placeOf(document: vscode.TextDocument, position: vscode.Position): string {
  return `${document.uri} ${document.version} ${position.line} ${position.character}`;
}
