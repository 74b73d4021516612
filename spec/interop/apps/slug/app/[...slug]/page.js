export const dynamic = "force-dynamic";

export default async function Page({ params }) {
  return <p>This is {(await params).slug.join(" / ")}.</p>;
}
