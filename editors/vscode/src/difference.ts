// What differs between two texts, in whole words.

/** The lengths, in UTF-16 units, of what both texts start with and of what both end with. These never overlap. */
export function sharedEnds(before: string, after: string): { head: number; tail: number } {
  const [old, added] = [words(before), words(after)];
  const head = sharedStart(old, added);
  const tail = sharedStart(old.slice(head.length).reverse(), added.slice(head.length).reverse());
  return { head: head.join("").length, tail: tail.join("").length };
}

/** The protocol's texts are compared this way, since VS Code gives a whole document one kind of line end. */
export function withLineFeeds(text: string): string {
  return text.replace(/\r\n?/g, "\n");
}

/** Every other character counts as a word of its own. */
function words(text: string): string[] {
  return text.match(/[\p{L}\p{M}\p{N}_]+|\r\n|./gsu) ?? [];
}

function sharedStart(one: string[], other: string[]): string[] {
  const end = one.findIndex((word, index) => word !== other[index]);
  return end < 0 ? one : one.slice(0, end);
}
