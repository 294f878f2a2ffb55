// Rewriting by instruction, and filling in a stub's body.

import * as vscode from "vscode";
import { ErrorCodes, ResponseError } from "vscode-languageclient";
import { isServed } from "./documents";
import { inform, warn } from "./messages";
import { FILL, REWRITE, type Rewritten } from "./protocol";
import type { Server } from "./server";
import type { Session } from "./session";

export const READ_ONLY = "this editor is read-only, so nothing was changed; make it writable and ask again";
const DROPPED = "the buffer changed, so the answer was dropped; ask again";

export class Rewrites {
  private lastInstruction = "";

  constructor(private readonly server: Server) {}

  /** A keybinding may give the instruction as its `args`. A menu gives the document's URI there. */
  async rewrite(editor: vscode.TextEditor, argument: unknown): Promise<void> {
    this.sessionFor(editor.document); // refuse before the user has typed an instruction
    const instruction = typeof argument === "string" ? argument : await this.askInstruction(editor);
    if (!instruction?.trim()) {
      return;
    }
    const session = this.sessionFor(editor.document);
    const convert = session.client.code2ProtocolConverter;
    const textDocument = convert.asTextDocumentIdentifier(editor.document);
    const params = { textDocument, range: convert.asRange(editor.selection), instruction };
    await edit(session, editor, "rewriting", (token) => session.client.sendRequest(REWRITE, params, token));
  }

  async fill(editor: vscode.TextEditor): Promise<void> {
    const { document, selection } = editor;
    const session = this.sessionFor(document);
    const params = session.client.code2ProtocolConverter.asTextDocumentPositionParams(document, selection.active);
    await edit(session, editor, "writing the body", (token) => session.client.sendRequest(FILL, params, token));
  }

  private sessionFor(document: vscode.TextDocument): Session {
    if (!isServed(document)) {
      throw new Error("this is not a file, an unsaved buffer or a notebook cell; open the file itself");
    }
    return this.server.running();
  }

  private async askInstruction(editor: vscode.TextEditor): Promise<string | undefined> {
    const instruction = await vscode.window.showInputBox({
      title: `Rewrite the ${editor.selection.isEmpty ? "definition at the cursor" : "selection"}`,
      placeHolder: "What should change?",
      value: this.lastInstruction,
      ignoreFocusOut: true,
    });
    this.lastInstruction = instruction ?? this.lastInstruction;
    return instruction;
  }
}

type Ask = (token: vscode.CancellationToken) => Promise<Rewritten>;

/** The server decides which edits an answer outlasts, and names the version of the text that it is for. */
async function edit(session: Session, editor: vscode.TextEditor, activity: string, ask: Ask): Promise<void> {
  const { document } = editor;
  const options = { location: vscode.ProgressLocation.Notification, title: `kogd: ${activity}…`, cancellable: true };
  await vscode.window.withProgress(options, async (progress, token) => {
    const answer = await session.documents.lending(document, () => answerOf(ask, token));
    if (answer?.edits.length === 0) {
      inform(answer.notes.join(" · ") || "the model changed nothing; try other words");
    } else if (answer) {
      const isStale = () => document.isClosed || document.version !== answer.version;
      while (!token.isCancellationRequested && !isStale() && !editorShowing(editor)) {
        progress.report({ message: "done; go back to the file to have it applied" });
        await nextEvent(
          token.onCancellationRequested,
          vscode.window.onDidChangeVisibleTextEditors,
          vscode.workspace.onDidCloseTextDocument,
        );
      }
      if (!token.isCancellationRequested) {
        await apply(session, isStale() ? undefined : editorShowing(editor), answer);
      }
    }
  });
}

/** Gives nothing if the user cancels. */
async function answerOf(ask: Ask, token: vscode.CancellationToken): Promise<Rewritten | undefined> {
  try {
    return await Promise.race([nextEvent(token.onCancellationRequested), ask(token)]);
  } catch (error) {
    const isCut = error instanceof ResponseError && error.code === ErrorCodes.PendingResponseRejected;
    throw isCut ? new Error("the language server ended before it answered; ask again") : error;
  }
}

async function nextEvent(...events: vscode.Event<unknown>[]): Promise<undefined> {
  const listeners: vscode.Disposable[] = [];
  await new Promise((resolve) => listeners.push(...events.map((event) => event(resolve))));
  vscode.Disposable.from(...listeners).dispose();
}

/** The editor itself or, since VS Code makes a new one when a tab comes back, another on the same document. */
function editorShowing(editor: vscode.TextEditor): vscode.TextEditor | undefined {
  const editors = vscode.window.visibleTextEditors.filter((each) => each.document === editor.document);
  return editors.includes(editor) ? editor : editors[0];
}

/** Edits through an editor, as one undo step. A workspace edit would need none, but changes read-only files too. */
async function apply(session: Session, editor: vscode.TextEditor | undefined, answer: Rewritten): Promise<void> {
  // VS Code refuses if a key reached the editor that we have not heard of yet.
  const wasTaken = await editor?.edit((builder) => {
    for (const { range, newText } of answer.edits) {
      builder.replace(session.client.protocol2CodeConverter.asRange(range), newText);
    }
  });
  if (!wasTaken) {
    warn(DROPPED);
  } else if (editor?.document.version === answer.version) {
    warn(READ_ONLY); // such an editor reports success, and does nothing
  } else if (answer.notes.length > 0) {
    inform(answer.notes.join(" · "));
  }
}
