// The status item, and the menu behind it.

import * as vscode from "vscode";
import type { Status } from "./protocol";
import { isEnabled, isEnabledAnywhere, isNextEditGenerallyOn } from "./toggles";

/** The server's own states, and those before it has reported one. */
export type ServerStatus = Omit<Status, "state"> & { state: Status["state"] | "missing" | "starting" | "idle" };

interface Look {
  icon: string;
  word?: string;
  color?: "warning" | "error";
}

export class StatusItem implements vscode.Disposable {
  current: ServerStatus = { state: "starting" };
  private readonly item = vscode.window.createStatusBarItem("status", vscode.StatusBarAlignment.Right);

  constructor() {
    this.item.name = "kogd";
    this.item.command = "kogd.showMenu";
    this.item.show();
  }

  show(status = this.current): void {
    this.current = status;
    const isOn = isEnabled(vscode.window.activeTextEditor?.document);
    const { icon, word, color }: Look = isOn ? lookOf(status) : { icon: "circle-slash", word: "off" };
    // Only our own words go in the label, where `$(name)` is an icon. A tooltip that is a string is plain text.
    this.item.text = `$(${icon}) kogd ${word ?? ""}`.trim();
    this.item.tooltip = [...(isOn ? [] : ["Suggestions are off here"]), ...details(status)].join("\n");
    this.item.backgroundColor = color && new vscode.ThemeColor(`statusBarItem.${color}Background`);
  }

  async showMenu(): Promise<void> {
    const document = vscode.window.activeTextEditor?.document;
    const verb = (isOn: boolean) => `Turn suggestions ${isOn ? "off" : "on"}`;
    const forLanguage = document && {
      label: `${verb(isEnabled(document))} for ${document.languageId}`,
      command: "kogd.toggleLanguage",
    };
    const entries = [
      ...(forLanguage ? [forLanguage] : []),
      { label: `${verb(isEnabledAnywhere())} everywhere`, command: "kogd.toggle" },
      { label: `Turn next edits ${isNextEditGenerallyOn() ? "off" : "on"}`, command: "kogd.toggleNextEdit" },
      { label: "Why? Explain the latest suggestions", command: "kogd.why" },
      { label: "Restart the language server", command: "kogd.restart" },
      { label: "Show the log", command: "kogd.showLog" },
      { label: "How to install and use kogd", command: "kogd.showManual" },
    ];
    const choice = await vscode.window.showQuickPick(entries, { placeHolder: details(this.current).join(" · ") });
    if (choice) {
      await vscode.commands.executeCommand("workbench.action.focusActiveEditorGroup"); // the click took the focus
      await vscode.commands.executeCommand(choice.command);
    }
  }

  dispose(): void {
    this.item.dispose();
  }
}

function lookOf({ state, progress, warning, latencyMs, busy }: ServerStatus): Look {
  if (busy && (state === "ready" || state === "error")) {
    return { icon: "loading~spin", word: "working" };
  }
  switch (state) {
    case "ready": {
      const word = typeof latencyMs === "number" ? `${Math.round(latencyMs)} ms` : undefined;
      return warning ? { icon: "warning", word, color: "warning" } : { icon: "check", word };
    }
    case "loading":
      return { icon: "sync~spin", word: typeof progress === "number" ? `${Math.floor(100 * progress)}%` : "loading" };
    case "starting":
      return { icon: "sync~spin", word: "starting" };
    case "idle":
      return { icon: "circle-outline", word: "idle" };
    case "offline":
      return { icon: "debug-disconnect", word: "offline", color: "warning" };
    case "missing":
      return { icon: "error", word: "not found", color: "error" };
    default:
      return { icon: "error", word: "error", color: "error" };
  }
}

function details({ state, message, model, warning, latencyMs }: ServerStatus): string[] {
  return [
    message || `kogd: ${state}`,
    warning && `Warning: ${warning}`,
    model && `Model: ${model}`,
    typeof latencyMs === "number" && `Last suggestion: ${Math.round(latencyMs)} ms`,
  ].filter((line): line is string => Boolean(line));
}
