export const mebibytes = (bytes: number) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;
export const percent = (ratio: number) => `${Number((ratio * 100).toFixed(1))}%`;
