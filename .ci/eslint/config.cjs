// ESLint's recommended rules, and a few more, for every script but the older ones below.

const js = require("@eslint/js");
const globals = require("globals");

// These were released before ESLint was run. The list may only get shorter.
const olderScripts = [
  "mqhttp/page/actions/dead.js",
  "mqhttp/page/actions/group.js",
  "mqhttp/page/actions/pending.js",
  "mqhttp/page/actions/scheduled.js",
  "mqhttp/page/actions/send.js",
  "mqhttp/page/app.js",
  "mqhttp/page/lib/address.js",
  "mqhttp/page/lib/api.js",
  "mqhttp/page/lib/body.js",
  "mqhttp/page/lib/dom.js",
  "mqhttp/page/lib/format.js",
  "mqhttp/page/lib/hold.js",
  "mqhttp/page/lib/poller.js",
  "mqhttp/page/lib/scroll.js",
  "mqhttp/page/lib/traffic.js",
  "mqhttp/page/parts/columns.js",
  "mqhttp/page/parts/dialog.js",
  "mqhttp/page/parts/frame.js",
  "mqhttp/page/parts/groups.js",
  "mqhttp/page/parts/layout.js",
  "mqhttp/page/parts/list.js",
  "mqhttp/page/parts/plot.js",
  "mqhttp/page/parts/room.js",
  "mqhttp/page/parts/table.js",
  "mqhttp/page/parts/toast.js",
  "mqhttp/page/views/group.js",
  "mqhttp/page/views/groups.js",
  "mqhttp/page/views/message.js",
  "mqhttp/page/views/overview.js",
  "mqhttp/page/views/routes.js",
  "mqhttp/page/views/topic.js",
  "mqhttp/page/views/topics.js",
];

module.exports = [
  { ignores: olderScripts },
  js.configs.recommended,
  {
    rules: {
      curly: "error",
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { ignores: ["**/*.cjs"], languageOptions: { globals: globals.browser } },
];
