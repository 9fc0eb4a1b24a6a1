// Runs on the "sign in" page. If this browser has a session, opens the requested page in that session.
// This is how a bookmark or a notification's link works. Unlike cookies, localStorage is separate for each port.
"use strict";

const [, requestedRoot, path] = location.pathname.match(/^(\/s\/[^/]*)?(.*)$/);
const { sessionRoot, sessionName } = localStorage;
const meantFor = document.documentElement.dataset.for;
if (sessionRoot === requestedRoot) localStorage.removeItem("sessionRoot");
else if (sessionRoot) {
  const address = sessionRoot + (path === "/sign-in" ? "/" : path + location.search + location.hash);
  if (!meantFor || meantFor === sessionName) location.replace(address);
  else {
    // The link or session was another person's, so changing to this browser's session takes a click.
    const link = document.getElementById("other-session");
    Object.assign(link, { href: address, textContent: `Continue as ${sessionName}`, hidden: false });
  }
}
