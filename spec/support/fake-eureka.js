import https from "node:https";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { serve, tls } from "./index.js";

/** Enough of a registry to test the client without Java. A function in `intercept` answers first if it returns true. */
export async function fakeEureka({ secure = false } = {}) {
  const fake = { requests: [], instances: new Map(), deleted: [], intercept: undefined };

  const listed = (matches) => [...fake.instances.values()].filter(matches);
  const register = (body) => {
    // As the real server does, it drops a registration that is older than the one it holds.
    const held = fake.instances.get(body.instanceId);
    if (Number(held?.lastDirtyTimestamp) > Number(body.lastDirtyTimestamp)) return;
    fake.instances.set(body.instanceId, { ...body });
  };

  const answer = ({ method, url, body }, res) => {
    const [name, id] = url.pathname.split("/").slice(3).map(decodeURIComponent);
    if (url.pathname.startsWith("/eureka/vips/")) {
      const instance = listed(({ vipAddress }) => vipAddress === name);
      return res.end(
        JSON.stringify({ applications: { application: instance.length > 0 ? [{ instance }] : [] } }),
      );
    }
    if (!url.pathname.startsWith("/eureka/apps/")) return res.writeHead(404).end();
    if (name === "delta") {
      const instance = fake.deleted.map((each) => ({ ...each, actionType: "DELETED" }));
      return res.end(JSON.stringify({ applications: { application: [{ instance }] } }));
    }
    if (method === "POST") {
      register(body);
      return res.writeHead(204).end();
    }
    if (method === "PUT") return res.writeHead(fake.instances.has(id) ? 200 : 404).end();
    if (method === "DELETE") return res.writeHead(fake.instances.delete(id) ? 200 : 404).end();
    if (id) return res.end(JSON.stringify({ instance: fake.instances.get(id) }));
    const instance = listed(({ app }) => app === name);
    if (instance.length === 0) return res.writeHead(404).end();
    return res
      .writeHead(200, { "content-encoding": "gzip" })
      .end(gzipSync(JSON.stringify({ application: { instance } })));
  };

  const handle = async (req, res) => {
    const sent = await text(req);
    const { method, headers } = req;
    const request = {
      method,
      headers,
      url: new URL(req.url, "http://fake"),
      body: sent && JSON.parse(sent).instance,
    };
    fake.requests.push(request);
    if (!fake.intercept?.(request, res, () => answer(request, res))) answer(request, res);
  };
  const listener = (req, res) => void handle(req, res).catch(() => res.destroy());

  const served = await serve(secure ? https.createServer(tls, listener) : listener);
  return Object.assign(fake, served, {
    url: `${secure ? "https" : "http"}://127.0.0.1:${served.port}/eureka/`,
    sent: (method) => fake.requests.filter((request) => request.method === method),
    /** Registrations by their status, and cancels. */
    writes: () =>
      fake.requests
        .filter(({ method }) => method !== "PUT" && method !== "GET")
        .map(({ method, body }) => body.status ?? method),
  });
}
