import { signIn, token } from "./app/api.js";

await signIn();
window.SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#docs",
  validatorUrl: null,
  requestInterceptor(request) {
    request.headers.Authorization ??= `Bearer ${token()}`;
    return request;
  },
});
