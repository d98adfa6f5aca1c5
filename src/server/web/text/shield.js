// Keeps Markdown's lexer from changing formulas and code: the characters that it would act on are swapped for Unicode's
// noncharacters, and swapped back when the text is shown.

const SHIELDED = "\t\n\\*_~[]<>&|#+-=@:.\"'";
// Each takes about a millisecond to typeset.
const MAX_FORMULAS = 2000;
const FIRST_NONCHARACTER = 0xfdd0;
const STAND_INS = /[\ufdd0-\ufdef]/g;
// Two more of them mark where a formula starts and ends.
const MARKED_FORMULA = /\ufdee([^\ufdee\ufdef]*)\ufdef/;

// No formula holds a backtick, so none reaches into code or out of it.
const FORMULAS = new RegExp(
  [
    /\\\((?:[^\\`]|\\[^()`])*\\\)/,
    /\\\[(?:[^\\`]|\\[^[\]`])*\\\]/,
    /\\begin\{([a-z]+\*?)\}[^`]{0,4000}?\\end\{\1\}/,
    /\$\$(?:[^$`\n]|\n(?!\n))+\$\$/,
    // Unlike two prices or two of a shell's variables, these dollars touch the text between them and nothing else.
    /(?<![\w\\$])\$(?![\s$])[^$`\n]*[^\s$`\\]\$(?![\w$])/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

// Emphasis that starts a word, or else the stars of 2*3*4 and x**2.
const STARS = /(?<![\w)\]*])(\*{1,3})[^\s*][^*\n]*\1|(?<=[\w)\]])\*{1,2}(?=[\w(])/g;

/** @param {string} text */
const hidden = (text) =>
  Array.from(text, (character) => {
    const index = SHIELDED.indexOf(character);
    return index < 0 ? character : String.fromCharCode(FIRST_NONCHARACTER + index);
  }).join("");

/** @type {(formula: string, before: string) => string} */
function marked(formula, before) {
  // Its line breaks are hidden, so the lexer will not take a quotation's marks off its lines.
  const isQuoted = /^\s*>/.test(before.slice(before.lastIndexOf("\n") + 1));
  return `\ufdee${hidden(isQuoted ? formula.replace(/\n[ >]*>/g, "\n") : formula)}\ufdef`;
}

/** @type {(text: string, allowance: {formulas: number}) => string} */
const shieldProse = (text, allowance) =>
  text
    .replace(FORMULAS, (formula, _environment, offset) =>
      allowance.formulas-- > 0 ? marked(formula, text.slice(0, offset)) : hidden(formula),
    )
    .replace(STARS, (stars, emphasis) => (emphasis ? stars : hidden(stars)));

/** @param {string} text */
export function shielded(text) {
  const allowance = { formulas: MAX_FORMULAS };
  const done = [];
  const prose = [];
  let fence = "";
  for (const line of text.replace(STAND_INS, "\ufffd").split(/\r?\n/)) {
    const [, marks = "", rest] = /^[\s>]*(?:(?:[-+*]|\d+[.)]) +)?(`{3,}|~{3,})(.*)/.exec(line) ?? [];
    if (!fence) {
      prose.push(line);
      fence = marks && !rest.includes("`") ? marks : "";
      if (fence) done.push(shieldProse(prose.splice(0).join("\n"), allowance));
    } else if (marks.startsWith(fence) && !rest.trim()) {
      fence = "";
      done.push(line);
    } else {
      // The lexer turns leading tabs into spaces, which would break a Makefile.
      done.push(line.replaceAll("\t", hidden("\t")));
    }
  }
  return [...done, ...(prose.length ? [shieldProse(prose.join("\n"), allowance)] : [])].join("\n");
}

/**
 * Every second part is a formula.
 * @param {string} text
 */
export const splitAtFormulas = (text) => text.split(MARKED_FORMULA);

/** @param {string} text */
export const revealed = (text) =>
  text.replace(STAND_INS, (each) => SHIELDED[each.charCodeAt(0) - FIRST_NONCHARACTER] ?? "");
