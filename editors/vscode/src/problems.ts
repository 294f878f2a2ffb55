// The uses that the latest rewrite could not settle, in the Problems list. Each goes once its line is edited.

import * as vscode from "vscode";
import type { FileChange } from "./preview";

export interface Problem {
  uri: vscode.Uri;
  range: vscode.Range;
  message: string;
}

export class Problems implements vscode.Disposable {
  private readonly list = vscode.languages.createDiagnosticCollection("kogd");
  private readonly watch = vscode.workspace.onDidChangeTextDocument((event) => this.changed(event));
  private cause: FileChange[] = [];

  /** They all go if `cause` is undone. */
  show(problems: Problem[], cause: FileChange[]): void {
    this.cause = cause;
    this.list.clear();
    this.list.set(problems.map(({ uri, range, message }) => [uri, [warning(range, message)]]));
  }

  dispose(): void {
    this.watch.dispose();
    this.list.dispose();
  }

  private changed({ document, contentChanges, reason }: vscode.TextDocumentChangeEvent): void {
    const isRestored = ({ uri, before }: FileChange) =>
      uri.toString() === document.uri.toString() && before === document.getText();
    if (reason === vscode.TextDocumentChangeReason.Undo && this.cause.some(isRestored)) {
      this.show([], []);
    } else if (this.list.has(document.uri)) {
      let left = this.list.get(document.uri) ?? [];
      for (const change of contentChanges) {
        left = left.flatMap((problem) => carriedOver(problem, change));
      }
      this.list.set(document.uri, left);
    }
  }
}

function warning(range: vscode.Range, message: string): vscode.Diagnostic {
  return Object.assign(new vscode.Diagnostic(range, message, vscode.DiagnosticSeverity.Warning), { source: "kogd" });
}

function carriedOver(problem: vscode.Diagnostic, change: vscode.TextDocumentContentChangeEvent): vscode.Diagnostic[] {
  const [{ start, end }, changed] = [problem.range, change.range];
  const isWholeLines =
    changed.end.character === 0 && (change.text ? change.text.endsWith("\n") : changed.start.character === 0);
  if (changed.end.line < start.line || (changed.end.line === start.line && isWholeLines)) {
    const added = change.text.split("\n").length - 1 - (changed.end.line - changed.start.line);
    return [warning(new vscode.Range(start.translate(added), end.translate(added)), problem.message)];
  }
  return changed.start.line > end.line ? [problem] : [];
}
