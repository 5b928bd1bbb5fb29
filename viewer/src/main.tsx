import { render } from "preact";
import { App } from "./App";
import "./styles/theme.css";
import "./styles/layout.css";
import "./styles/views.css";
import "./styles/home.css";

render(<App />, document.body);
