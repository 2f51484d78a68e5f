/** Stops zod from trying `eval`, which the page's security policy forbids. Import it before the ACP SDK. */

import { config } from "zod/v4/core";

config({ jitless: true });
