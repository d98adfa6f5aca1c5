// Asks the worker for the colours of code, one piece at a time, and ends it if it takes too long.

const MAX_CHARACTERS = 50_000;
const MAX_MS = 3000;

// The only Trusted Types policy that the server allows, and it gives only this address.
const address = { createScriptURL: () => new URL("colour_worker.js", import.meta.url).href };
const policy = /** @type {any} */ (globalThis).trustedTypes?.createPolicy("colour-worker", address) ?? address;

/** @type {Worker | null} */
let worker = null;
/** @type {Promise<unknown>} */
let queue = Promise.resolve();

/** @type {(from: Worker, milliseconds?: number) => Promise<any>} */
function nextMessage(from, milliseconds = 0) {
  return new Promise((resolve, reject) => {
    from.onmessage = ({ data }) => resolve(data);
    from.onerror = (event) => {
      event.preventDefault();
      reject();
    };
    if (milliseconds) setTimeout(reject, milliseconds);
  });
}

/** @type {(code: string, language: string) => Promise<[string, string][] | null>} */
async function ask(code, language) {
  try {
    if (!worker) {
      worker = new Worker(policy.createScriptURL(""), { type: "module" });
      await nextMessage(worker);
    }
    worker.postMessage({ code, language });
    /** @type {[string, string][]} */
    const runs = await nextMessage(worker, MAX_MS);
    return runs.map(([text]) => text).join("") === code ? runs : null;
  } catch {
    worker?.terminate();
    worker = null;
    return null;
  }
}

/**
 * Resolves to runs of text with their classes, or to null if the code has to stay plain. `getCode` is called when
 * its turn comes, and gives nothing if the colours are no longer wanted.
 * @type {(getCode: () => string, language: string) => Promise<[string, string][] | null>}
 */
export function colour(getCode, language) {
  const runs = queue.then(() => {
    const code = getCode();
    return code.length > MAX_CHARACTERS ? null : code ? ask(code, language) : [];
  });
  queue = runs;
  return runs;
}
