const LOOPBACK = /^(::1$|(::ffff:)?127\.)/i;

export const isLoopback = (address: string | undefined): boolean => LOOPBACK.test(address ?? "");
