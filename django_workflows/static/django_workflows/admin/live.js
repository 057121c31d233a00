// Keeps #wf-live fresh for as long as the server marks it with data-every, in milliseconds.
// The page is patched in place, so focus, selection, scrolling and opened panels stay.
"use strict";
{
    const RETRY_AFTER = 3000;
    const TIMEOUT = 15000;
    const root = document.getElementById("wf-live");
    let timer = null;
    let busy = false;

    const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

    function patchAttributes(old, fresh) {
        // The reader owns "open". A CSRF token differs each time, though the old one stays good.
        const isOurs = (name) => name !== "open" && !(name === "value" && old.type === "hidden");
        for (const name of old.getAttributeNames().filter(isOurs)) {
            if (!fresh.hasAttribute(name)) old.removeAttribute(name);
        }
        for (const { name, value } of fresh.attributes) {
            if (isOurs(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
        }
    }

    // Pairs each fresh child with the first unused old one of the same kind and key.
    function patchChildren(old, fresh) {
        const spare = new Map();
        for (const node of old.childNodes) {
            if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
            spare.get(keyOf(node)).push(node);
        }
        const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
        for (const node of [...spare.values()].flat()) node.remove();
        // Elements keep their place and text moves around them, as moving an element blurs it.
        let next = old.firstChild;
        for (const [kept, node] of pairs) {
            while (kept?.nodeType === Node.ELEMENT_NODE && next?.nodeType === Node.TEXT_NODE) {
                next = next.nextSibling;
            }
            if (kept && kept === next) next = next.nextSibling;
            else old.insertBefore(kept ?? node, next);
            if (kept) patch(kept, node);
        }
    }

    function patch(old, fresh) {
        if (old.isEqualNode(fresh)) return;
        if (old.nodeType === Node.ELEMENT_NODE) {
            patchAttributes(old, fresh);
            patchChildren(old, fresh);
        } else {
            old.nodeValue = fresh.nodeValue;
        }
    }

    // A list follows its newest rows, unless that would carry off one that the reader has open.
    function address() {
        const url = new URL(location.href);
        for (const list of root.querySelectorAll("[data-pin]:has(details[open])")) {
            url.searchParams.set(list.dataset.parameter, list.dataset.pin);
        }
        return url;
    }

    async function refresh() {
        const url = address();
        const response = await fetch(url, {
            headers: { "X-Workflows-Live": "1" },
            redirect: "manual",
            signal: AbortSignal.timeout(TIMEOUT),
        });
        if (response.type === "opaqueredirect" || [401, 403, 404].includes(response.status)) {
            document.getElementById("wf-gone").hidden = false;
            delete root.dataset.every;
            return;
        }
        if (!response.ok) throw new Error(`The server answered ${response.status}.`);
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        if (url.href === address().href) patch(root, page.getElementById(root.id));
    }

    function schedule(delay) {
        clearTimeout(timer);
        if (root.dataset.every && !document.hidden && !busy) timer = setTimeout(poll, delay);
    }

    async function poll() {
        busy = true;
        const failed = await refresh().then(() => false, () => true);
        busy = false;
        document.getElementById("wf-offline").hidden = !failed;
        schedule(failed ? RETRY_AFTER : Number(root.dataset.every));
    }

    if (root) {
        document.addEventListener("visibilitychange", () => schedule(0));
        schedule(Number(root.dataset.every));
    }
}
