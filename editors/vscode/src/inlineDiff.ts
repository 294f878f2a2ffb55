// Draws a proposed edit over the text, and a hint beside the cursor.
//
// VS Code's own view of inline edits is not in its stable API, so these are decorations. They cannot add lines. Where
// each old line has one new line, the new words follow the old ones; otherwise the new lines stand in a block beside.

import * as vscode from "vscode";
import { sharedEnds } from "./difference";

const BLOCK_GAP_COLUMNS = 3;
const LINE_END_SIGN = " ⏎ ";

interface Marks {
  removed: vscode.Range[];
  added: vscode.DecorationOptions[];
}

export class InlineDiff implements vscode.Disposable {
  private readonly removed = vscode.window.createTextEditorDecorationType({
    color: new vscode.ThemeColor("errorForeground"), // a background would run on under the new words
    textDecoration: "line-through",
  });

  // At a line's end, what is drawn `before` a position comes ahead of the hint, which is drawn `after` it.
  private readonly added = vscode.window.createTextEditorDecorationType({
    before: {
      backgroundColor: new vscode.ThemeColor("diffEditor.insertedTextBackground"),
      color: new vscode.ThemeColor("editor.foreground"),
      textDecoration: "none",
    },
    overviewRulerColor: new vscode.ThemeColor("editorOverviewRuler.addedForeground"),
  });

  private readonly hint = vscode.window.createTextEditorDecorationType({
    after: { color: new vscode.ThemeColor("editorCodeLens.foreground"), fontStyle: "italic", margin: "0 0 0 3ch" },
  });

  /** An editor with no `edit` or no `hint` loses the one that it had. */
  draw(editor: vscode.TextEditor, edit: vscode.TextEdit | undefined, hint: string | undefined): void {
    const { removed, added } = edit ? marksOf(editor, edit) : { removed: [], added: [] };
    const lineEnd = editor.document.lineAt(editor.selection.active).range.end;
    editor.setDecorations(this.removed, removed);
    editor.setDecorations(this.added, added);
    editor.setDecorations(this.hint, hint ? [textAt("after", lineEnd, hint)] : []);
  }

  dispose(): void {
    vscode.Disposable.from(this.removed, this.added, this.hint).dispose();
  }
}

function marksOf(editor: vscode.TextEditor, { range, newText }: vscode.TextEdit): Marks {
  const { document } = editor;
  const before = document.lineAt(range.start).text.slice(0, range.start.character);
  const after = document.lineAt(range.end).text.slice(range.end.character);
  const oldLines = `${before}${document.getText(range)}${after}`.split(/\r?\n/);
  const newLines = `${before}${newText}${after}`.split(/\r?\n/);
  if (oldLines.length === newLines.length) {
    return changedWords(editor, range.start.line, newLines);
  }
  let first = range.start.line;
  while (oldLines.length > 0 && oldLines.at(-1) === newLines.at(-1)) {
    oldLines.pop();
    newLines.pop();
  }
  while (oldLines.length > 0 && oldLines[0] === newLines[0]) {
    oldLines.shift();
    newLines.shift();
    first++;
  }
  return {
    removed: oldLines.map((text, index) => new vscode.Range(first + index, 0, first + index, text.length)),
    added: block(editor, Math.min(first, document.lineCount - 1), newLines),
  };
}

function changedWords(editor: vscode.TextEditor, first: number, newLines: string[]): Marks {
  const marks: Marks = { removed: [], added: [] };
  for (const [index, newLine] of newLines.entries()) {
    const { text, lineNumber } = editor.document.lineAt(first + index);
    const { head, tail } = sharedEnds(text, newLine);
    const old = new vscode.Range(lineNumber, head, lineNumber, text.length - tail);
    const words = newLine.slice(head, newLine.length - tail);
    if (!old.isEmpty) {
      marks.removed.push(old);
    }
    if (words) {
      marks.added.push(textAt("before", old.end, withoutTabs(editor, words)));
    }
  }
  return marks;
}

/** One new line to the right of each line from `first` on. The file's last line takes all that are left. */
function block(editor: vscode.TextEditor, first: number, newLines: string[]): vscode.DecorationOptions[] {
  const lastRow = editor.document.lineCount - first - 1;
  const rest = newLines.slice(lastRow).map((text, index) => (index === 0 ? text : text.trimStart()));
  const texts = [...newLines.slice(0, lastRow), ...(rest.length > 0 ? [rest.join(LINE_END_SIGN)] : [])];
  const rows = texts.map((text, index) => {
    const line = editor.document.lineAt(first + index);
    return {
      text: `+ ${withoutTabs(editor, text)}`,
      end: line.range.end,
      width: withoutTabs(editor, line.text).length,
    };
  });
  const column = Math.max(...rows.map(({ width }) => width)) + BLOCK_GAP_COLUMNS;
  const blockWidth = Math.max(...rows.map(({ text }) => text.length));
  return rows.map(({ text, end, width }) =>
    textAt("before", end, text.padEnd(blockWidth), `0 0 0 ${column - width}ch`),
  );
}

function withoutTabs(editor: vscode.TextEditor, text: string): string {
  return text.replaceAll("\t", " ".repeat(Number(editor.options.tabSize)));
}

/** The text goes into a style sheet, where spaces collapse and a control character may end it. */
function textAt(
  side: "before" | "after",
  position: vscode.Position,
  text: string,
  margin?: string,
): vscode.DecorationOptions {
  const contentText = text.replaceAll(" ", "\u00a0").replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, "\ufffd");
  return { range: new vscode.Range(position, position), renderOptions: { [side]: { contentText, margin } } };
}
