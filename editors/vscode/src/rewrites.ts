// Rewriting by instruction, which is shown as a diff first, and filling in a stub's body.

import * as vscode from "vscode";
import { ErrorCodes, ResponseError } from "vscode-languageclient";
import { applyChanges, changesOf, type EditedFile, requireUnchanged } from "./changes";
import { isServed } from "./documents";
import { inform, notificationText, warn } from "./messages";
import type { Previews } from "./preview";
import type { Problems } from "./problems";
import { FILL, REWRITE, type Rewritten } from "./protocol";
import type { Server } from "./server";
import type { Session } from "./session";
import { isEnabled } from "./toggles";

const APPLY_KEY = process.platform === "darwin" ? "Cmd+Enter" : "Ctrl+Enter";

interface Job {
  activity: string;
  isPreviewed: boolean;
  ask(token: vscode.CancellationToken): Promise<Rewritten>;
}

export class Rewrites {
  private lastInstruction = "";

  constructor(
    private readonly server: Server,
    private readonly previews: Previews,
    private readonly problems: Problems,
  ) {}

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
    const params = { textDocument, range: convert.asRange(editor.selection), instruction, followUses: true };
    const ask = (token: vscode.CancellationToken) => session.client.sendRequest(REWRITE, params, token);
    await this.run(session, editor.document, { activity: "rewriting", isPreviewed: true, ask });
  }

  /** This replaces nothing but a stub at the cursor, so it needs no diff. */
  async fill(editor: vscode.TextEditor): Promise<void> {
    const { document, selection } = editor;
    const session = this.sessionFor(document);
    const params = session.client.code2ProtocolConverter.asTextDocumentPositionParams(document, selection.active);
    const ask = (token: vscode.CancellationToken) => session.client.sendRequest(FILL, params, token);
    await this.run(session, document, { activity: "writing the body", isPreviewed: false, ask });
  }

  private async run(session: Session, document: vscode.TextDocument, job: Job): Promise<void> {
    const options = { location: vscode.ProgressLocation.Notification, cancellable: true };
    await vscode.window.withProgress(options, async (progress, token) => {
      const tell = (text: string) => progress.report({ message: notificationText(text) });
      tell(`${job.activity}…`);
      const needed = job.isPreviewed ? [document, ...unsavedFiles(document)] : [document];
      const answer = await session.documents.lending(needed, () => answerOf(job, token));
      if (!answer) {
        return;
      }
      const changes = await changesOf(session, document, answer);
      if (changes.length === 0) {
        inform(answer.notes.join(" · ") || "the model changed nothing; try other words");
        return;
      }
      // Only over its own file, so that the diff does not take the keys from work in another.
      while (!token.isCancellationRequested && !isInFront(document) && !document.isClosed) {
        tell("the answer is ready; go back to the file");
        await nextEvent(
          token.onCancellationRequested,
          vscode.window.onDidChangeActiveTextEditor,
          vscode.workspace.onDidCloseTextDocument,
        );
      }
      if (token.isCancellationRequested) {
        return;
      }
      await requireUnchanged(changes);
      if (answer.notes.length > 0) {
        inform(answer.notes.join(" · "));
      }
      if (job.isPreviewed) {
        tell(`read the diff; ${APPLY_KEY} or the ✓ above it applies it`);
        if (!(await this.previews.confirm(changes, token))) {
          return;
        }
      }
      await applyChanges(document.uri, changes);
      if (job.isPreviewed) {
        this.listUnsettled(session, answer, changes);
      }
    });
  }

  private listUnsettled(session: Session, { unsettled = [] }: Rewritten, changes: EditedFile[]): void {
    const { asUri, asRange } = session.client.protocol2CodeConverter;
    const left = unsettled.map(({ uri, range, message }) => ({ uri: asUri(uri), range: asRange(range), message }));
    this.problems.show(left, changes);
    if (left.length > 0) {
      warn(
        `${left.length === 1 ? "1 use is" : `${left.length} uses are`} left to change by hand; see the Problems list`,
      );
    }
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

/** Without these, the server would look for uses in what is on disk, and miss some, as after an undo across files. */
function unsavedFiles(own: vscode.TextDocument): vscode.TextDocument[] {
  return vscode.workspace.textDocuments.filter(
    (each) => each.isDirty && each.uri.scheme === "file" && (isEnabled(each) || each.languageId === own.languageId),
  );
}

/** Gives nothing if the user cancels. */
async function answerOf(job: Job, token: vscode.CancellationToken): Promise<Rewritten | undefined> {
  try {
    return await Promise.race([nextEvent(token.onCancellationRequested), job.ask(token)]);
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

function isInFront(document: vscode.TextDocument): boolean {
  return vscode.window.activeTextEditor?.document === document;
}
