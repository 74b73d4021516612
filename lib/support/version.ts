/** As in package.json, which a test confirms. */
export const VERSION = "3.1.0";
