import { current, go } from "../address";

export const searchText = () => current().get("search") ?? "";

export function Search() {
  return (
    <input
      type="search"
      placeholder="Search methods  /"
      aria-label="Search methods"
      value={searchText()}
      onInput={(event) => go({ search: event.currentTarget.value || null }, true)}
    />
  );
}
