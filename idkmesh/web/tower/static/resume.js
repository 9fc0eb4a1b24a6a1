// Runs on the "sign in" page. If this browser has a session, opens the requested page in that session.
// This is how a bookmark or a notification's link works. Unlike cookies, localStorage is separate for each port.
"use strict";

const [, requestedRoot, path] = location.pathname.match(/^(\/s\/[^/]*)?(.*)$/);
const savedRoot = localStorage.sessionRoot;
if (savedRoot === requestedRoot) localStorage.removeItem("sessionRoot");
else if (savedRoot) location.replace(savedRoot + (path === "/sign-in" ? "/" : path + location.search + location.hash));
